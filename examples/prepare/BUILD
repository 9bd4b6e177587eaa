load("//tools/bazel:defs.bzl", "steptare_binary")

steptare_binary(
    name = "prepare",
    srcs = ["prepare.cc"],
    visibility = ["//:__pkg__"],
    deps = [
        "//toolkit/prepare",
        "//trainer:run",
    ],
)
