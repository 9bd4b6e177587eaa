load("//tools/bazel:defs.bzl", "steptare_library")

steptare_library(
    name = "exporters",
    visibility = ["//tools/bazel:above_trainer"],
    deps = [
        "//metrics/export/push",
        "//metrics/export/server",
        "//metrics/export/textfile",
        "//metrics/log",
        "//trainer:run",
        "//trainer/ranks",
    ],
)
