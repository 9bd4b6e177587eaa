load("//tools/bazel:defs.bzl", "steptare_library")

steptare_library(
    name = "push",
    implementation_deps = ["@steptare_curl"],
    linkopts = ["-ldl"],
    visibility = ["//tools/bazel:above_metrics"],
    deps = ["//metrics"],
)
