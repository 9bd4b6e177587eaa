load("//tools/bazel:defs.bzl", "steptare_library")

package(default_visibility = ["//tools/bazel:above_trainer"])

steptare_library(
    name = "ranks",
    srcs = [
        "collector.cc",
        "rank_merge.cc",
        "report.cc",
        "socket_store.cc",
        "store.cc",
        "targets_file.cc",
    ],
    hdrs = [
        "collector.h",
        "include/steptare/rank_merge.h",
        "include/steptare/socket_store.h",
        "include/steptare/store.h",
        "report.h",
        "targets_file.h",
    ],
    includes = ["include"],
    deps = [
        "//metrics:account",
        "//metrics/world",
    ],
)

steptare_library(
    name = "torch_store",
    srcs = ["torch_store.cc"],
    hdrs = ["include/steptare/torch_store.h"],
    includes = ["include"],
    torch = True,
    deps = [
        ":ranks",
        "@steptare_libtorch",
    ],
    # Linking it is what makes it the default store.
    alwayslink = True,
)
