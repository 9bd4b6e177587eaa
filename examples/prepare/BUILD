load("//tools/bazel:defs.bzl", "steptare_binary")

steptare_binary(
    name = "prepare",
    srcs = ["prepare.cc"],
    torch = True,
    visibility = ["//:__pkg__"],
    deps = [
        "//toolkit/prepare",
        "//trainer:run",
    ],
)
