load("//tools/bazel:defs.bzl", "steptare_library")

steptare_library(
    name = "service",
    implementation_deps = ["@steptare_simdjson"],
    visibility = ["//cli:__pkg__"],
    deps = [
        "//cli:commands",
        "//metrics/push",
        "//metrics/server",
    ],
)
