load("//tools/bazel:defs.bzl", "steptare_binary")

steptare_binary(
    name = "bench_module",
    srcs = ["bench_module.cc"],
    torch = True,
    deps = ["//toolkit/bench"],
)
