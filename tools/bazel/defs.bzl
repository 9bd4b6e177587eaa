"""The rules of this project: rules_cc with our language level and warnings."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

_COPTS = ["-std=c++20", "-Wall", "-Wextra", "-Wno-missing-field-initializers"]

def steptare_library(name, copts = [], **kwargs):
    cc_library(name = name, copts = _COPTS + copts, linkstatic = True, **kwargs)

def steptare_binary(name, copts = [], **kwargs):
    cc_binary(name = name, copts = _COPTS + copts, **kwargs)

def steptare_test(name, deps = [], copts = [], torch = False, tags = [], **kwargs):
    """A GoogleTest program. Unless it links libtorch, it also runs under the sanitizers."""
    cc_test(
        name = name,
        copts = _COPTS + copts,
        linkstatic = True,
        tags = tags + (["torch"] if torch else []),
        deps = deps + [Label("//tests:main")],
        **kwargs
    )

def steptare_benchmark(name, **kwargs):
    """A program that ./dev bench runs. Its exit status is 1 if it misses a target."""
    steptare_binary(name = name, tags = ["bench"], testonly = True, **kwargs)
