"""The libraries that Steptare links, taken from an installation prefix."""

# Header paths are relative to the prefix's include folder.
_LIBRARIES = {
    "steptare_benchmark": dict(headers = ["benchmark"], libraries = ["benchmark"]),
    "steptare_cli11": dict(headers = ["CLI"]),
    # Headers alone: the library is loaded when a push is set up.
    "steptare_curl": dict(headers = ["curl"]),
    "steptare_gtest": dict(headers = ["gmock", "gtest"], libraries = ["gmock", "gtest"]),
    "steptare_json": dict(headers = ["nlohmann"]),
    "steptare_libtorch": dict(
        headers = ["ATen", "c10", "caffe2", "fmt", "torch"],
        includes = ["include/torch/csrc/api/include"],
        libraries = ["torch", "torch_cpu", "c10"],
    ),
    "steptare_prometheus_core": dict(headers = ["prometheus"], libraries = ["prometheus-cpp-core"]),
    "steptare_prometheus_pull": dict(
        headers = ["prometheus"],
        libraries = ["prometheus-cpp-pull", "prometheus-cpp-core"],
    ),
    "steptare_simdjson": dict(headers = ["simdjson.h"], libraries = ["simdjson"]),
    # Header-only, so that no second copy of fmt is loaded beside libtorch's.
    "steptare_spdlog": dict(headers = ["fmt", "spdlog"], defines = ["FMT_HEADER_ONLY", "SPDLOG_FMT_EXTERNAL"]),
}

_BUILD = """
cc_library(
    name = {name},
    hdrs = glob(["include/**"]),
    defines = {defines},
    includes = {includes},
    linkopts = {linkopts},
    visibility = ["//visibility:public"],
)
"""

def _prefix_library_impl(ctx):
    prefix = ctx.attr.prefix or ctx.getenv("STEPTARE_PREFIX")
    if not prefix:
        fail("No prefix holds %s: pass `prefix` to steptare_dependencies, or set STEPTARE_PREFIX." % ctx.attr.target)
    for header in ctx.attr.headers:
        path = ctx.path("%s/include/%s" % (prefix, header))
        if path.exists:
            ctx.symlink(path, "include/" + header)
        elif header != "fmt":  # Some builds of libtorch and spdlog come without it.
            fail("%s is missing: install the library in that prefix." % path)
    linkopts = ["-l" + library for library in ctx.attr.libraries]
    if linkopts:
        linkopts = ["-L%s/lib" % prefix, "-Wl,-rpath,%s/lib" % prefix] + linkopts
    ctx.file("BUILD", _BUILD.format(
        name = repr(ctx.attr.target),
        defines = ctx.attr.defines,
        includes = ["include"] + ctx.attr.includes,
        linkopts = linkopts,
    ))

_prefix_library = repository_rule(
    implementation = _prefix_library_impl,
    attrs = {
        "defines": attr.string_list(),
        "headers": attr.string_list(),
        "includes": attr.string_list(),
        "libraries": attr.string_list(),
        "prefix": attr.string(),
        "target": attr.string(),
    },
)

# buildifier: disable=unnamed-macro
def steptare_dependencies(prefix = "", libtorch = ""):
    """Declares each repository that Steptare needs, unless the workspace has one of that name.

    Args:
      prefix: a folder with include/ and lib/, such as a conda environment. By default STEPTARE_PREFIX.
      libtorch: the same for libtorch alone, where it is not in `prefix`.
    """
    for name, library in _LIBRARIES.items():
        if not native.existing_rule(name):
            own = libtorch if name == "steptare_libtorch" else ""
            _prefix_library(name = name, target = name, prefix = own or prefix, **library)
