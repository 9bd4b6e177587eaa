load("//tools/bazel:defs.bzl", "steptare_library")

steptare_library(
    name = "reading",
    implementation_deps = [
        "@steptare_simdjson",
        "@steptare_zlib",
    ],
    visibility = [
        "//cli:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//job",
        "//job/log",
    ],
)
