load("//tools/bazel:defs.bzl", "steptare_library")

package(default_visibility = ["//tools/bazel:above_toolkit"])

# The parts that need no libtorch, so that the sanitizers see them.
steptare_library(
    name = "text",
    srcs = [
        "census.cc",
        "name_pattern.cc",
    ],
    hdrs = [
        "include/steptare/census.h",
        "name_pattern.h",
    ],
    deps = ["//account:snapshot"],
)

steptare_library(
    name = "prepare",
    srcs = ["prepare.cc"],
    hdrs = [
        "include/steptare/module_index.h",
        "include/steptare/prepare.h",
    ],
    torch = True,
    deps = [
        ":text",
        "//account:snapshot",
        "//trainer:run",
        "@steptare_libtorch",
    ],
)
