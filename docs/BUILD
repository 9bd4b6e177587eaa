# What the demo learns by default.
filegroup(
    name = "manual",
    srcs = glob(["*.md"]),
    visibility = ["//examples:__pkg__"],
)
