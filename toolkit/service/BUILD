load("//tools/bazel:defs.bzl", "steptare_library")

# Follows runs by their logs, and answers for them over HTTP: for `steptare serve` and `steptare run`.
steptare_library(
    name = "service",
    implementation_deps = ["@steptare_zlib"],
    visibility = ["//tools/bazel:above_toolkit"],
    deps = [
        "//job/log/reading",
        "//metrics/server",
        "//trainer/stacks",
    ],
)
