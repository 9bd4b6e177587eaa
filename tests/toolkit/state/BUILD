load("//tools/bazel:defs.bzl", "steptare_test")

steptare_test(
    name = "bytes_test",
    srcs = [
        "bytes_test.cc",
        "scratch.h",
    ],
    tags = ["threads"],
    deps = [
        "//tests/support:full_disk",
        "//toolkit/state:bytes",
    ],
)

steptare_test(
    name = "state_test",
    srcs = [
        "scratch.h",
        "state_test.cc",
    ],
    data = [
        "read_with_torch.py",
        "version1/cpp.pt",
    ],
    torch = True,
    deps = [
        "//tests/support:full_disk",
        "//toolkit/state",
        "//trainer:run",
    ],
)
