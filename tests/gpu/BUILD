load("//tools/bazel:defs.bzl", "steptare_binary")

# The pinned libtorch has no accelerator, so check.sh builds this with CMake. The target is for lint.
steptare_binary(
    name = "device_check",
    testonly = True,
    srcs = ["device_check.cc"],
    tags = ["manual"],
    deps = [
        "//compile:torchscript",
        "//tests/bench:targets",
        "//toolkit/state",
        "//trainer:run",
        "//trainer/device",
    ],
)
