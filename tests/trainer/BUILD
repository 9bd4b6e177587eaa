load("//tools/bazel:defs.bzl", "steptare_test")

steptare_test(
    name = "run_test",
    srcs = glob(
        ["*_test.cc"],
        exclude = ["allocation_test.cc"],
    ),
    shard_count = 2,
    tags = ["threads"],
    deps = [
        "//account",
        "//tests/support:manual_run",
        "//trainer/inference",
    ],
)

steptare_test(
    name = "allocation_test",
    srcs = ["allocation_test.cc"],
    # The sanitizers replace the allocator themselves.
    tags = ["nosanitize"],
    deps = ["//trainer:run"],
)
