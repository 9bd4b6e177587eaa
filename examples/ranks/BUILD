load("//tools/bazel:defs.bzl", "steptare_library")

steptare_library(
    name = "host_store",
    hdrs = ["host_store.h"],
    visibility = [
        "//examples:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = ["@steptare_libtorch"],
)
