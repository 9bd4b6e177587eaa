load("//tools/bazel:defs.bzl", "steptare_library")

package(default_visibility = ["//tools/bazel:above_account"])

# Plain values, and the table of their fields.
steptare_library(
    name = "snapshot",
    srcs = glob(["snapshot/*.cc"]),
    hdrs = glob([
        "include/steptare/*.h",
        "snapshot/*.h",
    ]) + ["ledger/limits.h"],
    deps = ["//base"],
)

steptare_library(
    name = "account",
    srcs = glob([
        "*.cc",
        "ledger/*.cc",
    ]),
    hdrs = glob([
        "*.h",
        "ledger/*.h",
    ]),
    deps = [":snapshot"],
)
