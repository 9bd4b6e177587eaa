load("//tools/bazel:defs.bzl", "steptare_binary", "steptare_test")

steptare_test(
    name = "cases_test",
    srcs = ["cases_test.cc"],
    deps = [
        "//tests/support:manual_run",
        "//toolkit/bench:cases",
    ],
)

# A benchmark starts its own program again, which a GoogleTest program would not survive. So this
# one runs one scenario, and tests/python/bench/test_cpp.py checks what it prints.
steptare_binary(
    name = "scenarios",
    testonly = True,
    srcs = ["scenarios.cc"],
    torch = True,
    deps = ["//toolkit/bench"],
)
