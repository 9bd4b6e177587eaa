load("//tools/bazel:defs.bzl", "steptare_library")

# The bottom layer: every other folder may depend on it.
package(default_visibility = ["//visibility:public"])

steptare_library(
    name = "snapshot",
    srcs = [
        "clock.cc",
        "metric_families.cc",
        "snapshot.cc",
        "summary.cc",
        "table.cc",
        "text.cc",
        "world_view.cc",
    ],
    hdrs = [
        "environment.h",
        "family_builder.h",
        "include/steptare/clock.h",
        "include/steptare/error_kind.h",
        "include/steptare/exporter.h",
        "include/steptare/metric_families.h",
        "include/steptare/snapshot.h",
        "include/steptare/summary.h",
        "include/steptare/tare_event.h",
        "include/steptare/text.h",
        "include/steptare/version.h",
        "include/steptare/work.h",
        "include/steptare/world_view.h",
        "json_writer.h",
        "table.h",
    ],
    includes = ["include"],
)

steptare_library(
    name = "logging",
    srcs = [
        "logging.cc",
        "standard_error.cc",
    ],
    hdrs = [
        "include/steptare/logging.h",
        "standard_error.h",
    ],
    implementation_deps = ["@steptare_spdlog"],
    deps = [":snapshot"],
)

steptare_library(
    name = "account",
    srcs = glob(["account/*.cc"]) + [
        "compile_logger.cc",
        "progress.cc",
        "reporter.cc",
        "snapshot_source.cc",
    ],
    hdrs = glob(["account/*.h"]) + [
        "blocked_signals.h",
        "compile_logger.h",
        "include/steptare/snapshot_source.h",
        "progress.h",
        "reporter.h",
    ],
    linkopts = ["-pthread"],
    deps = [
        ":logging",
        ":snapshot",
    ],
)

steptare_library(
    name = "exposition",
    srcs = ["prometheus_adapter.cc"],
    hdrs = [
        "include/steptare/metrics_text.h",
        "include/steptare/prometheus_adapter.h",
    ],
    deps = [
        ":account",
        "@steptare_prometheus_core",
    ],
)
