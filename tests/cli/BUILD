load("//tools/bazel:defs.bzl", "steptare_binary", "steptare_test")

# Logs as the first release wrote them, which every later one must read. Never change them.
filegroup(
    name = "version1",
    srcs = glob(["version1/*.jsonl"]),
    visibility = ["//tests/job/log:__pkg__"],
)

steptare_binary(
    name = "scripted_run",
    testonly = True,
    srcs = ["scripted_run.cc"],
    deps = [
        "//job/log",
        "//trainer:run",
    ],
)

steptare_test(
    name = "fuzz_test",
    srcs = ["fuzz_test.cc"],
    data = [":version1"],
    deps = [
        "//cli:commands",
        "//tests/job/log:scratch",
    ],
)
