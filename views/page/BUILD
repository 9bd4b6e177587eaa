load("//tools/bazel:defs.bzl", "steptare_library")

package(default_visibility = ["//tools/bazel:above_views"])

steptare_library(
    name = "page",
    deps = ["//views"],
)
