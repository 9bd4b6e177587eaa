load("//tools/bazel:defs.bzl", "steptare_library")

package(default_visibility = ["//tools/bazel:above_metrics"])

_EXPOSITION = [
    "export/prometheus_adapter.cc",
    "include/steptare/metrics_text.h",
    "include/steptare/prometheus_adapter.h",
]

# Plain values, and what any part may need of text and of the process.
steptare_library(
    name = "snapshot",
    srcs = glob(
        [
            "findings/rules/*.cc",
            "process/*.cc",
            "snapshot/*.cc",
            "text/*.cc",
        ],
        exclude = ["process/logging.cc"],
    ),
    hdrs = glob(
        [
            "findings/rules/*.h",
            "include/steptare/*.h",
            "process/*.h",
            "snapshot/*.h",
            "text/*.h",
        ],
        exclude = _EXPOSITION,
    ),
)

steptare_library(
    name = "logging",
    srcs = ["process/logging.cc"],
    implementation_deps = ["@steptare_spdlog"],
    deps = [":snapshot"],
)

steptare_library(
    name = "account",
    srcs = glob(
        [
            "account/*.cc",
            "export/*.cc",
        ],
        exclude = _EXPOSITION,
    ),
    hdrs = glob([
        "account/*.h",
        "export/*.h",
    ]),
    linkopts = ["-pthread"],
    deps = [":logging"],
)

steptare_library(
    name = "exposition",
    srcs = _EXPOSITION[:1],
    hdrs = _EXPOSITION[1:],
    deps = [
        ":account",
        "@steptare_prometheus_core",
    ],
)

# What is said and drawn of a job's figures. It reads no log, so that a live run can use it too.
steptare_library(
    name = "page",
    srcs = glob([
        "findings/*.cc",
        "page/*.cc",
    ]),
    hdrs = glob([
        "findings/*.h",
        "page/*.h",
    ]),
    deps = [
        "//metrics/log",
        "//metrics/world",
    ],
)
