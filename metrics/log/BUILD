load("//tools/bazel:defs.bzl", "steptare_library")

package(default_visibility = ["//tools/bazel:above_metrics"])

# The writer alone: it goes into users' programs, so it needs no JSON library.
steptare_library(
    name = "log",
    srcs = [
        "log_file.cc",
        "records.cc",
        "run_log.cc",
    ],
    hdrs = [
        "include/steptare/run_log.h",
        "log_file.h",
        "records.h",
    ],
    includes = ["include"],
    deps = ["//metrics:snapshot"],
)
