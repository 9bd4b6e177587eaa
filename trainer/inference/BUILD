load("//tools/bazel:defs.bzl", "steptare_library")

package(default_visibility = ["//tools/bazel:above_trainer"])

steptare_library(
    name = "inference",
    deps = ["//trainer:run"],
)
