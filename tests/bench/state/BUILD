load("//tools/bazel:defs.bzl", "steptare_benchmark")

steptare_benchmark(
    name = "state_bench",
    srcs = ["state_bench.cc"],
    torch = True,
    deps = [
        "//tests/bench:targets",
        "//toolkit/state",
    ],
)
