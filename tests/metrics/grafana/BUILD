load("//tools/bazel:defs.bzl", "steptare_binary")

steptare_binary(
    name = "every_series",
    srcs = ["every_series.cc"],
    tags = ["exec"],
    deps = ["//metrics"],
)
