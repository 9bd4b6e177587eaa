load("//tools/bazel:defs.bzl", "steptare_library")

steptare_library(
    name = "push",
    srcs = [
        "http_client.cc",
        "http_client.h",
        "push_address.cc",
        "pushgateway.cc",
    ],
    hdrs = [
        "include/steptare/pushgateway.h",
        "push_address.h",
    ],
    implementation_deps = ["@steptare_curl"],
    includes = ["include"],
    linkopts = ["-ldl"],
    visibility = ["//tools/bazel:above_metrics"],
    deps = ["//metrics:exposition"],
)
