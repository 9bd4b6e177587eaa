load("//tools/bazel:defs.bzl", "steptare_benchmark")

steptare_benchmark(
    name = "ranks_bench",
    srcs = ["ranks_bench.cc"],
    deps = [
        "//examples/ranks:host_store",
        "//tests/bench:targets",
        "//trainer:run",
        "//trainer/ranks:torch_store",
    ],
)
