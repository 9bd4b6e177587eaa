load("//tools/bazel:defs.bzl", "steptare_test")

steptare_test(
    name = "text_test",
    srcs = ["text_test.cc"],
    deps = ["//toolkit/prepare:text"],
)

steptare_test(
    name = "prepare_test",
    srcs = ["prepare_test.cc"],
    torch = True,
    deps = [
        "//toolkit/prepare",
        "//trainer:run",
    ],
)
