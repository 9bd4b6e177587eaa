load("//tools/bazel:defs.bzl", "steptare_library")

package(default_visibility = ["//tools/bazel:above_job"])

steptare_library(
    name = "records",
    srcs = [
        "log_file.cc",
        "records.cc",
    ],
    hdrs = [
        "log_file.h",
        "records.h",
    ],
    deps = ["//account:snapshot"],
)

steptare_library(
    name = "log",
    without = [
        "log_file.*",
        "records.*",
    ],
    deps = ["//job/log/reading"],
)
