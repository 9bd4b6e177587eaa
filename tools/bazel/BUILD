# The layers: cli, python -> trainer -> compile -> metrics. Users depend on the root's aliases.

package_group(
    name = "above_trainer",
    packages = [
        "//",
        "//cli/...",
        "//examples/...",
        "//python/...",
        "//tests/...",
        "//tools/...",
        "//trainer/...",
    ],
)

package_group(
    name = "above_compile",
    includes = [":above_trainer"],
    packages = ["//compile/..."],
)

package_group(
    name = "above_metrics",
    includes = [":above_compile"],
    packages = ["//metrics/..."],
)
