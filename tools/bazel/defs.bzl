"""The rules of this project: rules_cc with our language level and warnings.

A target whose sources include libtorch says `torch = True`. With `lines = True` it has line numbers, and so no
precompiled header.
"""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

_COPTS = ["-std=c++20", "-Wall", "-Wextra", "-Wno-missing-field-initializers"]

# The least that the precompiled header, which is made with -O2, fits.
_BARELY_OPTIMISED = ["-Og", "-munroll-only-small-loops", "-mvzeroupper"]

def _in_checkout(value, otherwise = []):
    return select({Label("//tools/bazel:checkout"): value, "//conditions:default": otherwise})

def _sanitized(value):
    return select({Label("//tools/bazel:sanitized"): value, "//conditions:default": []})

def _target(rule, name, srcs = [], deps = [], copts = [], torch = False, lines = False, **kwargs):
    copts = _COPTS + copts
    if lines:
        copts += ["-g1"] + (["-DSTEPTARE_OPAQUE_SNAPSHOT"] if torch else [])
    elif torch:
        copts += ["-DSTEPTARE_OPAQUE_SNAPSHOT"] + _in_checkout(["-Winvalid-pch", "-include", "$(BINDIR)/tools/precompiled/libtorch/libtorch.h"])
        deps += _in_checkout([Label("//tools/precompiled:libtorch")])
    sources = [file for file in srcs if file.endswith(".cc")]
    if sources and not torch:
        kind = "gtest" if rule == cc_test else "standard"
        copts += _sanitized(["-O0", "-include", "$(BINDIR)/tools/precompiled/%s/standard.h" % kind])
        deps += _sanitized([Label("//tools/precompiled:" + kind)])
    if len(sources) > 1:
        # Most of the time goes to headers and their templates, which one file has only once.
        native.genrule(
            name = name + "_joined",
            srcs = sources,
            outs = [name + "_joined.cc"],
            cmd = """for file in $(SRCS); do echo "#line 1 \\"$$file\\"" && cat $$file; done > $@""",
            tags = ["manual"],
        )
        copts += _in_checkout(["-Wno-subobject-linkage"])
        srcs = _in_checkout([name + "_joined.cc"], sources) + [file for file in srcs if file not in sources]
    rule(name = name, srcs = srcs, deps = deps, copts = copts, **kwargs)

def steptare_library(name, without = [], **kwargs):
    """Unless it names its files, it is all of the package's, public headers included, but for `without`."""
    if "srcs" not in kwargs and "hdrs" not in kwargs:
        kwargs["srcs"] = native.glob(["*.cc"], exclude = without)
        kwargs["hdrs"] = native.glob(["*.h", "include/steptare/*.h"], exclude = without, allow_empty = True)
    if not kwargs.get("torch") and kwargs.get("srcs"):
        # For messages. No header shows it, so it never meets libtorch's own copy.
        kwargs["implementation_deps"] = kwargs.get("implementation_deps", []) + [Label("@steptare_spdlog")]
    kwargs["includes"] = ["include"] if native.glob(["include/steptare/*.h"], allow_empty = True) else []
    _target(cc_library, name, linkstatic = True, **kwargs)

def steptare_binary(name, testonly = False, copts = [], **kwargs):
    _target(cc_binary, name, testonly = testonly, copts = copts + (_BARELY_OPTIMISED if testonly else []), **kwargs)

def steptare_test(name, deps = [], torch = False, tags = [], **kwargs):
    """A GoogleTest program. Unless it links libtorch or is tagged `nosanitize`, ./dev test runs it under the sanitizers.

    The tag `threads` adds the thread sanitizer.
    """
    _target(
        cc_test,
        name,
        copts = _BARELY_OPTIMISED if torch else ["-O0"],
        deps = deps + [Label("//tests:main")],
        linkstatic = True,
        tags = tags + ([] if torch or "nosanitize" in tags else ["sanitized"]),
        torch = torch,
        **kwargs
    )

def steptare_benchmark(name, **kwargs):
    """A program that ./dev bench runs. Its exit status is 1 if it misses a target."""
    _target(cc_binary, name, tags = ["bench"], testonly = True, **kwargs)
