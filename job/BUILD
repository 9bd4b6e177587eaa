load("//tools/bazel:defs.bzl", "steptare_library")

package(default_visibility = ["//tools/bazel:above_job"])

steptare_library(
    name = "job",
    srcs = glob([
        "*.cc",
        "findings/*.cc",
        "ranks/*.cc",
    ]),
    hdrs = glob([
        "*.h",
        "findings/*.h",
        "include/steptare/*.h",
        "ranks/*.h",
    ]),
    deps = ["//job/log:records"],
)
