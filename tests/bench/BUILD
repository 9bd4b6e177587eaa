load("//tools/bazel:defs.bzl", "steptare_benchmark", "steptare_library")

steptare_library(
    name = "targets",
    testonly = True,
    hdrs = ["targets.h"],
    visibility = ["//tests:__subpackages__"],
)

steptare_benchmark(
    name = "accuracy_bench",
    srcs = ["accuracy_bench.cc"],
    torch = True,
    deps = [
        ":targets",
        "//compile:torchscript",
        "//examples:demo_model",
        "//trainer:run",
    ],
)

steptare_benchmark(
    name = "overhead_bench",
    srcs = [
        "overhead_bench.cc",
        "scraper.h",
    ],
    torch = True,
    deps = [
        ":targets",
        "//compile:torchscript",
        "//examples:demo_model",
        "//metrics/server",
        "//trainer/exporters",
    ],
)

steptare_benchmark(
    name = "step_cost_bench",
    srcs = [
        "scraper.h",
        "step_cost_bench.cc",
    ],
    deps = [
        ":targets",
        "//metrics/server",
        "//trainer:run",
        "@steptare_benchmark",
        "@steptare_prometheus_pull",
    ],
)
