load("//tools/bazel:defs.bzl", "steptare_library", "steptare_test")

steptare_library(
    name = "manual_job",
    testonly = True,
    hdrs = ["manual_job.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//tests/support:manual_run",
        "//views",
    ],
)

steptare_test(
    name = "world_test",
    srcs = [
        "pace_test.cc",
        "world_test.cc",
    ],
    deps = [
        ":manual_job",
        "//views/page",
    ],
)
