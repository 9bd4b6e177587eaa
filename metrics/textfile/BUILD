load("//tools/bazel:defs.bzl", "steptare_library")

steptare_library(
    name = "textfile",
    visibility = ["//tools/bazel:above_metrics"],
    deps = ["//metrics"],
)
