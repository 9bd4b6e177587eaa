load("//tools/bazel:defs.bzl", "steptare_library")

steptare_library(
    name = "main",
    testonly = True,
    srcs = ["main.cc"],
    visibility = ["//tests:__subpackages__"],
    deps = ["@steptare_gtest"],
)
