load("//tools/bazel:defs.bzl", "steptare_test")

steptare_test(
    name = "ranks_test",
    srcs = ["ranks_test.cc"],
    tags = ["threads"],
    deps = [
        "//tests/job/ranks:manual_job",
        "//trainer/exporters",
        "//trainer/ranks",
    ],
)
