load("//tools/bazel:defs.bzl", "steptare_library")

# Reads the stacks of any process on this host. It knows nothing of runs.
steptare_library(
    name = "stacks",
    implementation_deps = ["@steptare_libunwind"],
    linkopts = ["-ldl"],
    visibility = ["//tools/bazel:above_trainer"],
    deps = ["//account:snapshot"],
)
