load("//tools/bazel:defs.bzl", "steptare_library")

package(default_visibility = ["//tools/bazel:above_toolkit"])

_WITH_TORCH = [
    "ddp_reducer.h",
    "gloo_backend.h",
    "module_bench.cc",
]

# Cases, processes, timing and the report. It needs no torch, and serves C++ and Python alike.
steptare_library(
    name = "cases",
    without = _WITH_TORCH + ["include/steptare/module_bench.h"],
    deps = [
        "//account:snapshot",
        "//trainer:run",
    ],
)

steptare_library(
    name = "bench",
    srcs = _WITH_TORCH,
    hdrs = ["include/steptare/module_bench.h"],
    linkopts = ["-ldl"],
    torch = True,
    deps = [
        ":cases",
        "//compile:torchscript",
        "//job/log",
        "//trainer/device",
        "@steptare_libtorch",
    ],
)
