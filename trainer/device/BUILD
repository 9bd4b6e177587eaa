load("//tools/bazel:defs.bzl", "steptare_library")

steptare_library(
    name = "device",
    srcs = ["torch_device.cc"],
    hdrs = ["include/steptare/torch_device.h"],
    includes = ["include"],
    torch = True,
    visibility = ["//tools/bazel:above_trainer"],
    deps = [
        "//trainer:run",
        "@steptare_libtorch",
    ],
    # It registers itself as the default device.
    alwayslink = True,
)
