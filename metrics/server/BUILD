load("//tools/bazel:defs.bzl", "steptare_library")

package(default_visibility = ["//tools/bazel:above_metrics"])

_HTTP = [
    "http.cc",
    "http.h",
]

# Apart, since the library is slow to compile and needs nothing else of ours.
steptare_library(
    name = "http",
    srcs = _HTTP[:1],
    hdrs = _HTTP[1:],
    copts = [
        "-O1",
        "-fvisibility=hidden",
    ],
    implementation_deps = [
        "@steptare_httplib",
        "@steptare_zlib",
    ],
)

steptare_library(
    name = "server",
    without = _HTTP,
    deps = [
        ":http",
        "//metrics",
        "//views/page",
    ],
)
