load("//tools/bazel:defs.bzl", "steptare_binary", "steptare_library")

steptare_library(
    name = "commands",
    visibility = [
        "//cli/service:__pkg__",
        "//tests:__subpackages__",
    ],
    without = ["main.cc"],
    deps = [
        "//toolkit/service",
    ],
)

steptare_binary(
    name = "steptare",
    srcs = ["main.cc"],
    copts = ["-Og"],  # It only parses arguments, with a library that is slow to optimise.
    tags = ["exec"],
    visibility = ["//visibility:public"],
    deps = [
        ":commands",
        "//cli/service",
        "@steptare_cli11",
        "@steptare_spdlog",
    ],
)
