load("//tools/bazel:defs.bzl", "steptare_binary")

# The other files here are built outside the checkout, by tests/install.
steptare_binary(
    name = "train",
    srcs = ["train.cc"],
    deps = ["//:exporters"],
)
