load("//tools/bazel:defs.bzl", "steptare_binary")

steptare_binary(
    name = "quickstart",
    srcs = ["quickstart.cc"],
    torch = True,
    deps = [
        "//compile:torchscript",
        "//trainer:run",
        "//trainer/exporters",
    ],
)
