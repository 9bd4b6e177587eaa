load("//tools/bazel:defs.bzl", "steptare_test")

steptare_test(
    name = "stalls_test",
    srcs = ["stalls_test.cc"],
    tags = ["threads"],
    deps = ["//tests/support:manual_run"],
)
