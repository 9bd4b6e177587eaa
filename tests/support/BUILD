load("//tools/bazel:defs.bzl", "steptare_library")

steptare_library(
    name = "manual_run",
    testonly = True,
    hdrs = ["manual_run.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//trainer:run",
        "@steptare_gtest",
    ],
)

steptare_library(
    name = "full_disk",
    testonly = True,
    hdrs = ["full_disk.h"],
    visibility = ["//tests:__subpackages__"],
)
