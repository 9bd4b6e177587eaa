load("//tools/bazel:defs.bzl", "steptare_library")

package(default_visibility = ["//tools/bazel:above_metrics"])

steptare_library(
    name = "world",
    srcs = [
        "prefix_merger.cc",
        "prefix_merger.h",
        "reading.cc",
        "reading.h",
        "waits.cc",
        "waits.h",
        "world_merger.cc",
        "world_table.cc",
    ],
    hdrs = [
        "include/steptare/world_merger.h",
        "include/steptare/world_table.h",
    ],
    includes = ["include"],
    deps = ["//metrics:snapshot"],
)
