load("//tools/bazel:defs.bzl", "steptare_library")

package(default_visibility = ["//tools/bazel:above_job"])

# The writer alone: it goes into users' programs, so it needs no JSON library.
steptare_library(
    name = "log",
    deps = ["//account:snapshot"],
)
