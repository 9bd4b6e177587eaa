load("//tools/bazel:defs.bzl", "steptare_library")

package(default_visibility = ["//tools/bazel:above_metrics"])

steptare_library(
    name = "metrics",
    deps = [
        "//account",
        "//job",
        "@steptare_prometheus_core",
    ],
)
