load("//tools/bazel:defs.bzl", "steptare_library")

steptare_library(
    name = "device",
    torch = True,
    visibility = ["//tools/bazel:above_trainer"],
    deps = [
        "//trainer:run",
        "@steptare_libtorch",
    ],
    # It registers itself as the default device.
    alwayslink = True,
)
