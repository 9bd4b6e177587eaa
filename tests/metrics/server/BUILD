load("//tools/bazel:defs.bzl", "steptare_test")

steptare_test(
    name = "server_test",
    srcs = ["server_test.cc"],
    tags = ["threads"],
    deps = [
        "//metrics/server",
        "//tests/support:manual_run",
        "@steptare_prometheus_pull",
    ],
)
