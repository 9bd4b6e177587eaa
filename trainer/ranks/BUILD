load("//tools/bazel:defs.bzl", "steptare_library")

package(default_visibility = ["//tools/bazel:above_trainer"])

steptare_library(
    name = "ranks",
    without = [
        "include/steptare/torch_store.h",
        "torch_store.cc",
    ],
    deps = [
        "//account",
        "//job",
    ],
)

steptare_library(
    name = "torch_store",
    srcs = ["torch_store.cc"],
    hdrs = ["include/steptare/torch_store.h"],
    torch = True,
    deps = [
        ":ranks",
        "@steptare_libtorch",
    ],
    # Linking it is what makes it the default store.
    alwayslink = True,
)
