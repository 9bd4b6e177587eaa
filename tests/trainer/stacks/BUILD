load("//tools/bazel:defs.bzl", "steptare_test")

# Its frames are told by their names, so it exports them.
steptare_test(
    name = "stacks_test",
    srcs = ["stacks_test.cc"],
    linkopts = ["-rdynamic"],
    tags = ["threads"],
    deps = ["//trainer/stacks"],
)
