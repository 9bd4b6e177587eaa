# What ./dev exec puts at hand.
filegroup(
    name = "dev_programs",
    srcs = [],
)
