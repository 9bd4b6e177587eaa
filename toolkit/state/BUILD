load("//tools/bazel:defs.bzl", "steptare_library")

package(default_visibility = ["//tools/bazel:above_toolkit"])

# The parts that need no libtorch, so that the sanitizers see them.
steptare_library(
    name = "bytes",
    srcs = [
        "host_copy.cc",
        "slabs.cc",
    ],
    hdrs = [
        "background_write.h",
        "checksum.h",
        "host_copy.h",
        "slabs.h",
    ],
    deps = ["//account:snapshot"],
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
    torch = True,
    deps = [
        ":bytes",
        "//account:snapshot",
        "//trainer:run",
        "@steptare_libtorch",
    ],
)
