load("//tools/bazel:defs.bzl", "steptare_binary", "steptare_test")

steptare_test(
    name = "exporters_test",
    srcs = glob(["*_test.cc"]),
    tags = ["threads"],
    deps = [
        "//metrics/push",
        "//metrics/textfile",
        "//tests/support:full_disk",
        "//tests/support:manual_run",
        "//trainer/exporters",
    ],
)

steptare_binary(
    name = "host",
    testonly = True,
    srcs = ["host.cc"],
    deps = ["//trainer/exporters"],
)
