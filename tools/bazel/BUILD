# The layers: cli, python -> toolkit -> trainer -> compile -> metrics. Users depend on the root's aliases.

package_group(
    name = "above_toolkit",
    packages = [
        "//",
        "//cli/...",
        "//examples/...",
        "//python/...",
        "//tests/...",
        "//toolkit/...",
        "//tools/...",
    ],
)

package_group(
    name = "above_trainer",
    includes = [":above_toolkit"],
    packages = ["//trainer/..."],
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

# .bazelrc sets this, so no other workspace has it.
config_setting(
    name = "checkout",
    define_values = {"steptare_checkout": "1"},
    visibility = [":above_metrics"],
)
