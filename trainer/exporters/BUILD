load("//tools/bazel:defs.bzl", "steptare_library")

steptare_library(
    name = "exporters",
    srcs = [
        "exporters.cc",
        "variables.cc",
        "variables.h",
    ],
    hdrs = ["include/steptare/exporters.h"],
    includes = ["include"],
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
