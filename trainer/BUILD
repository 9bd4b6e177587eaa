load("//tools/bazel:defs.bzl", "steptare_library")

package(default_visibility = ["//tools/bazel:above_trainer"])

steptare_library(
    name = "run",
    srcs = glob([
        "*.cc",
        "stalls/*.cc",
        "watchers/*.cc",
    ]),
    hdrs = glob([
        "*.h",
        "include/steptare/*.h",
        "stalls/*.h",
        "watchers/*.h",
    ]),
    deps = [
        "//compile:got_patch",
        "//compile:spans",
        "//metrics:account",
        "//metrics:exposition",
        "//trainer/stacks",
    ],
)
