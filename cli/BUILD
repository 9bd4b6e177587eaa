load("//tools/bazel:defs.bzl", "steptare_binary")

steptare_binary(
    name = "steptare",
    srcs = [
        "hand_over.cc",
        "hand_over.h",
        "main.cc",
    ],
    tags = ["exec"],
    visibility = ["//visibility:public"],
)
