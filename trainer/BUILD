load("//tools/bazel:defs.bzl", "steptare_library")

package(default_visibility = ["//tools/bazel:above_trainer"])

steptare_library(
    name = "run",
    srcs = [
        "device_timer.cc",
        "identity.cc",
        "identity.h",
        "late_values.cc",
        "run.cc",
        "run_core.cc",
        "scope.cc",
    ],
    hdrs = [
        "device_timer.h",
        "include/steptare/device.h",
        "include/steptare/run.h",
        "include/steptare/scope.h",
        "late_values.h",
        "run_core.h",
    ],
    includes = ["include"],
    deps = [
        "//compile:spans",
        "//metrics:account",
        "//metrics:exposition",
    ],
)
