load(":header.bzl", "precompiled_header")

precompiled_header(
    name = "libtorch",
    src = "libtorch.h",
    dep = "@steptare_libtorch",
    visibility = ["//tools/bazel:above_base"],
)
