load("//tools/bazel:defs.bzl", "steptare_benchmark", "steptare_library")

steptare_library(
    name = "timing",
    testonly = True,
    hdrs = ["timing.h"],
    visibility = ["//tests/bench/prepare:__pkg__"],
)

steptare_benchmark(
    name = "state_bench",
    srcs = ["state_bench.cc"],
    deps = [
        ":timing",
        "//tests/bench:targets",
        "//trainer/state",
    ],
)
