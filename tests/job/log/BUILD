load("//tools/bazel:defs.bzl", "steptare_library", "steptare_test")

steptare_library(
    name = "scratch",
    testonly = True,
    hdrs = ["scratch.h"],
    visibility = ["//tests/cli:__pkg__"],
    deps = [
        "//job/log",
        "@steptare_gtest",
    ],
)

steptare_test(
    name = "log_test",
    srcs = [
        "fields_test.cc",
        "identity_test.cc",
        "log_test.cc",
        "version1_test.cc",
    ],
    data = ["//tests/cli:version1"],
    deps = [
        ":scratch",
        "//tests/support:full_disk",
        "//tests/support:manual_run",
        "@steptare_zlib",
    ],
)

# It writes a day's log, which takes a sanitizer minutes.
steptare_test(
    name = "size_test",
    srcs = ["size_test.cc"],
    tags = ["nosanitize"],
    deps = [":scratch"],
)

# It replaces open(), so it is a program of its own.
steptare_test(
    name = "parts_test",
    srcs = ["parts_test.cc"],
    deps = [":scratch"],
)
