load("//tools/bazel:defs.bzl", "steptare_benchmark", "steptare_library")

steptare_library(
    name = "store_server",
    testonly = True,
    srcs = ["store_server.cc"],
    hdrs = ["store_server.h"],
    implementation_deps = ["//examples/ranks:host_store"],
    torch = True,
)

steptare_benchmark(
    name = "ranks_bench",
    srcs = ["ranks_bench.cc"],
    deps = [
        ":store_server",
        "//tests/bench:targets",
        "//trainer:run",
        "//trainer/ranks:torch_store",
    ],
)
