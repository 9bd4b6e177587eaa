load("//tools/bazel:defs.bzl", "steptare_library")

steptare_library(
    name = "reading",
    implementation_deps = [
        "@steptare_simdjson",
        "@steptare_zlib",
    ],
    visibility = ["//tools/bazel:above_job"],
    deps = ["//job"],
)
