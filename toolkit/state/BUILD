load("//tools/bazel:defs.bzl", "steptare_library")

package(default_visibility = ["//tools/bazel:above_toolkit"])

# The parts that need no libtorch, so that the sanitizers see them.
steptare_library(
    name = "bytes",
    srcs = [
        "atomic_file.cc",
        "host_copy.cc",
        "slabs.cc",
    ],
    hdrs = [
        "atomic_file.h",
        "checksum.h",
        "host_copy.h",
        "slabs.h",
    ],
)

steptare_library(
    name = "state",
    srcs = [
        "checkpoint.cc",
        "cpu_state.cc",
        "deferred_state.h",
        "staging.cc",
    ],
    hdrs = glob(["include/steptare/*.h"]),
    includes = ["include"],
    deps = [
        ":bytes",
        "//metrics:snapshot",
        "//trainer:run",
        "@steptare_libtorch",
    ],
)
