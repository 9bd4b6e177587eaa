load("//tools/bazel:defs.bzl", "steptare_binary", "steptare_library")

steptare_library(
    name = "commands",
    srcs = glob(
        ["*.cc"],
        exclude = ["main.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//metrics:account",
        "//metrics:page",
        "//metrics/log/reading",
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
        "@steptare_cli11",
    ],
)
