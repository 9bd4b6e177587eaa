load("//tools/bazel:defs.bzl", "steptare_library")

steptare_library(
    name = "exporters",
    visibility = ["//tools/bazel:above_trainer"],
    deps = [
        "//job/log",
        "//metrics/push",
        "//metrics/server",
        "//metrics/textfile",
        "//trainer:run",
        "//trainer/ranks",
    ],
)
