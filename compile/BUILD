load("//tools/bazel:defs.bzl", "steptare_library")

package(default_visibility = ["//tools/bazel:above_compile"])

steptare_library(
    name = "spans",
    srcs = ["compile_sink.cc"],
    hdrs = ["include/steptare/compile_sink.h"],
    includes = ["include"],
    deps = ["//metrics:account"],
)
