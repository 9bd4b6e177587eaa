load("//tools/bazel:defs.bzl", "steptare_library")

steptare_library(
    name = "server",
    visibility = ["//tools/bazel:above_metrics"],
    deps = [
        "//metrics:exposition",
        "@steptare_prometheus_pull",
    ],
)
