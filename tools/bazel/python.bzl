"""Python's headers and nanobind, from an installation prefix, and the staging of the package."""

_BUILD = """
cc_library(
    name = "nanobind",
    srcs = ["nanobind/src/nb_combined.cpp"],
    hdrs = glob(["nanobind/include/**", "python/**"]),
    copts = ["-std=c++20", "-fno-strict-aliasing", "-fvisibility=hidden", "-w", "-DNB_COMPACT_ASSERTIONS"],
    defines = ["Py_LIMITED_API=0x030C0000", "NB_DOMAIN=steptare"],
    includes = ["nanobind/ext/robin_map/include", "nanobind/include", "python"],
    linkstatic = True,
    textual_hdrs = glob(["nanobind/ext/**", "nanobind/src/**"]),
    visibility = ["//visibility:public"],
)
"""

_FIND = """
import importlib.util, sysconfig
print(sysconfig.get_path("include"))
print(importlib.util.find_spec("nanobind").submodule_search_locations[0])
"""

def _python_repository_impl(ctx):
    prefix = ctx.getenv("STEPTARE_PREFIX")
    if not prefix:
        fail("STEPTARE_PREFIX is not set: run Bazel as ./dev bazel.")
    found = ctx.execute([prefix + "/bin/python", "-I", "-c", _FIND])
    if found.return_code != 0:
        fail("%s needs Python 3.12 or later with nanobind: %s" % (prefix, found.stderr))
    headers, nanobind = found.stdout.splitlines()
    ctx.symlink(headers, "python")
    ctx.symlink(nanobind, "nanobind")
    ctx.file("BUILD", _BUILD)

python_repository = repository_rule(implementation = _python_repository_impl)

def _python_site_impl(ctx):
    targets = {file.short_path.removeprefix(ctx.label.package + "/"): file for file in ctx.files.srcs}
    targets["steptare/_core.abi3.so"] = ctx.file.extension
    links = []
    for path, file in targets.items():
        links.append(ctx.actions.declare_file("%s/%s" % (ctx.label.name, path)))
        ctx.actions.symlink(output = links[-1], target_file = file)
    return [DefaultInfo(files = depset(links))]

python_site = rule(
    doc = "A folder for PYTHONPATH, of links to the sources and the extension, so that an edit needs no build.",
    implementation = _python_site_impl,
    attrs = {
        "extension": attr.label(allow_single_file = True),
        "srcs": attr.label_list(allow_files = True),
    },
)
