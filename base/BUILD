load("//tools/bazel:defs.bzl", "steptare_library")

package(default_visibility = ["//tools/bazel:above_base"])

steptare_library(
    name = "base",
    srcs = glob(["*/*.cc"]),
    hdrs = glob(["**/*.h"]),
    linkopts = ["-pthread"],
)
