workspace(name = "steptare")

load("//tools/bazel:dependencies.bzl", "steptare_dependencies")
load("//tools/bazel:python.bzl", "python_repository")
load("//tools/bazel:toolchain.bzl", "pinned_toolchain")

steptare_dependencies()

python_repository(name = "steptare_python")

pinned_toolchain(name = "pinned_toolchain")

pinned_toolchain(
    name = "pinned_clang",
    compiler = "clang",
)

register_toolchains("@pinned_toolchain//:toolchain")
