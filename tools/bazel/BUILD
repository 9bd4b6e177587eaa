# The layers: cli, python -> toolkit -> trainer -> metrics -> views -> job -> account -> base, with compile beside job.
# Users depend on the root's aliases.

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
    includes = [":above_trainer"],
    packages = ["//metrics/..."],
)

package_group(
    name = "above_views",
    includes = [":above_metrics"],
    packages = ["//views/..."],
)

package_group(
    name = "above_job",
    includes = [":above_views"],
    packages = ["//job/..."],
)

package_group(
    name = "above_account",
    includes = [
        ":above_compile",
        ":above_job",
    ],
    packages = ["//account/..."],
)

package_group(
    name = "above_base",
    includes = [":above_account"],
    packages = ["//base/..."],
)

# .bazelrc sets this, so no other workspace has it.
config_setting(
    name = "checkout",
    define_values = {"steptare_checkout": "1"},
    visibility = [":above_base"],
)

config_setting(
    name = "sanitized",
    define_values = {"steptare_sanitized": "1"},
    visibility = [":above_base"],
)
