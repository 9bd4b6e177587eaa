workspace(name = "steptare")

load("//tools/bazel:dependencies.bzl", "steptare_dependencies")
load("//tools/bazel:toolchain.bzl", "pinned_toolchain")

steptare_dependencies()

pinned_toolchain(name = "pinned_toolchain")

register_toolchains("@pinned_toolchain//:toolchain")
