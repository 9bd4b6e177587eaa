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
        # Bazel goes by content. Clang would refuse the result once a checkout has given the header a new date.
        copts = [
            "-fpch-instantiate-templates",
            "-Xclang",
            "-fno-pch-timestamp",
        ],
        dep = dep,
        tags = ["manual"],
        visibility = ["//tools/bazel:above_base"],
    )
    for name, dep in [
        ("standard", "@steptare_spdlog"),
        ("gtest", "@steptare_gtest"),
    ]
]
