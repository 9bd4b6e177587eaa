load("//tools/bazel:defs.bzl", "steptare_test")

steptare_test(
    name = "torch_device_test",
    srcs = ["torch_device_test.cc"],
    torch = True,
    deps = [
        "//tests/support:manual_run",
        "//trainer/device",
    ],
)
