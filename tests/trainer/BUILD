load("//tools/bazel:defs.bzl", "steptare_test")

steptare_test(
    name = "run_test",
    srcs = glob(["*_test.cc"]),
    deps = ["//tests/support:manual_run"],
)
