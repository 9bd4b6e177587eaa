load("//tools/bazel:defs.bzl", "steptare_library")

package(default_visibility = ["//tools/bazel:above_toolkit"])

# Cases, processes, timing and the report. It needs no torch, and serves C++ and Python alike.
steptare_library(
    name = "cases",
    srcs = [
        "bench_report.cc",
        "case_progress.h",
        "child_process.cc",
        "driver.cc",
        "figures.cc",
        "job.cc",
        "json.cc",
        "measure.cc",
        "plan.cc",
        "resident_memory.h",
    ],
    hdrs = [
        "child_process.h",
        "driver.h",
        "figures.h",
        "include/steptare/bench_options.h",
        "include/steptare/bench_report.h",
        "job.h",
        "json.h",
        "measure.h",
        "plan.h",
    ],
    implementation_deps = ["@steptare_json"],
    includes = ["include"],
    deps = [
        "//metrics:snapshot",
        "//trainer:run",
    ],
)

steptare_library(
    name = "bench",
    srcs = [
        "ddp_reducer.h",
        "gloo_backend.h",
        "module_bench.cc",
    ],
    hdrs = ["include/steptare/module_bench.h"],
    linkopts = ["-ldl"],
    deps = [
        ":cases",
        "//compile:torchscript",
        "//metrics/log",
        "//trainer/device",
        "@steptare_libtorch",
    ],
)
