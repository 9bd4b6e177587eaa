load("//tools/bazel:defs.bzl", "steptare_test")

steptare_test(
    name = "got_patch_test",
    srcs = ["got_patch_test.cc"],
    deps = [
        "//compile:torchscript_exact",
        "//trainer:run",
    ],
)

steptare_test(
    name = "torchscript_test",
    srcs = ["torchscript_test.cc"],
    torch = True,
    deps = [
        "//compile:torchscript",
        "//tests/support:manual_run",
        "//trainer/device",
    ],
)
