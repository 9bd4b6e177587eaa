load("//tools/bazel:defs.bzl", "steptare_library")

package(default_visibility = ["//tools/bazel:above_compile"])

steptare_library(
    name = "spans",
    srcs = ["compile_sink.cc"],
    hdrs = ["include/steptare/compile_sink.h"],
    deps = ["//account"],
)

steptare_library(
    name = "got_patch",
    srcs = ["got_patch.cc"],
    hdrs = ["got_patch.h"],
    linkopts = ["-ldl"],
)

steptare_library(
    name = "torchscript_exact",
    srcs = [
        "listeners.cc",
        "torchscript_hooks.cc",
    ],
    hdrs = [
        "include/steptare/torchscript_hooks.h",
        "listeners.h",
    ],
    deps = [
        ":got_patch",
        ":spans",
    ],
)

steptare_library(
    name = "torchscript",
    srcs = ["torchscript_watch.cc"],
    hdrs = ["include/steptare/torchscript_watch.h"],
    torch = True,
    deps = [
        ":torchscript_exact",
        "@steptare_libtorch",
    ],
)
