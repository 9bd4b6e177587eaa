load("//tools/bazel:defs.bzl", "steptare_library")

package(default_visibility = ["//tools/bazel:above_trainer"])

steptare_library(
    name = "run",
    srcs = [
        "device_timer.cc",
        "device_timer.h",
        "identity.cc",
        "identity.h",
        "late_values.cc",
        "late_values.h",
        "run.cc",
        "run_core.cc",
        "run_core.h",
        "scope.cc",
    ],
    hdrs = [
        "include/steptare/device.h",
        "include/steptare/run.h",
        "include/steptare/scope.h",
    ],
    includes = ["include"],
    deps = [
        "//compile:spans",
        "//metrics:account",
        "//metrics:exposition",
    ],
)
