load(":header.bzl", "precompiled_header")

precompiled_header(
    name = "libtorch",
    src = "libtorch.h",
    dep = "@steptare_libtorch",
    visibility = ["//tools/bazel:above_base"],
)

[
    precompiled_header(
        name = name,
        src = "standard.h",
        copts = ["-fpch-instantiate-templates"],
        dep = dep,
        tags = ["manual"],
        visibility = ["//tools/bazel:above_base"],
    )
    for name, dep in [
        ("standard", "@steptare_spdlog"),
        ("gtest", "@steptare_gtest"),
    ]
]
