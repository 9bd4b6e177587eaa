load("//tools/bazel:defs.bzl", "steptare_test")

steptare_test(
    name = "process_test",
    srcs = [
        "guest_test.cc",
        "secrets_test.cc",
    ],
    tags = ["threads"],
    deps = ["//base"],
)
