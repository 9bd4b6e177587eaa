load("//tools/bazel:defs.bzl", "steptare_library")

steptare_library(
    name = "server",
    srcs = [
        "listen_address.cc",
        "prometheus_server.cc",
        "server_sockets.cc",
        "server_sockets.h",
    ],
    hdrs = [
        "include/steptare/prometheus_server.h",
        "listen_address.h",
    ],
    includes = ["include"],
    visibility = ["//tools/bazel:above_metrics"],
    deps = [
        "//metrics:exposition",
        "@steptare_prometheus_pull",
    ],
)
