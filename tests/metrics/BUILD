load("//tools/bazel:defs.bzl", "steptare_binary", "steptare_test")

steptare_test(
    name = "text_test",
    srcs = ["text_test.cc"],
    deps = ["//tests/support:manual_run"],
)

steptare_binary(
    name = "list_metrics",
    srcs = ["list_metrics.cc"],
    deps = ["//metrics"],
)
