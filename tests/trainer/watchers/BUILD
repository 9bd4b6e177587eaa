load("//tools/bazel:defs.bzl", "steptare_binary", "steptare_test")

steptare_test(
    name = "watchers_test",
    srcs = ["watchers_test.cc"],
    deps = ["//tests/support:manual_run"],
)

steptare_binary(
    name = "ending",
    testonly = True,
    srcs = ["ending.cc"],
    lines = True,
    deps = [
        "//trainer:run",
        "//trainer/exporters",
    ],
)
