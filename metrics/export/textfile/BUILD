load("//tools/bazel:defs.bzl", "steptare_library")

steptare_library(
    name = "textfile",
    srcs = ["textfile.cc"],
    hdrs = ["include/steptare/textfile.h"],
    includes = ["include"],
    visibility = ["//tools/bazel:above_metrics"],
    deps = ["//metrics:exposition"],
)
