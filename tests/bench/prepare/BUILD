load("//tools/bazel:defs.bzl", "steptare_benchmark")

steptare_benchmark(
    name = "prepare_bench",
    srcs = ["prepare_bench.cc"],
    torch = True,
    deps = [
        "//tests/bench:targets",
        "//toolkit/prepare",
    ],
)
