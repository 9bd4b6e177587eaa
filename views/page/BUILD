load("//tools/bazel:defs.bzl", "steptare_library")

package(default_visibility = ["//tools/bazel:above_views"])

genrule(
    name = "embed",
    srcs = [
        "page.css",
        "page.js",
        "@steptare_idiomorph//:idiomorph.min.js",
    ],
    outs = ["embedded.cc"],
    cmd = """
        embed() { echo "extern const char* const $$1 = R\\"steptare(" && cat "$${@:2}" && echo ')steptare";'; }
        {
            echo 'namespace steptare::internal {'
            embed kPageStyle $(location page.css)
            embed kPageScript $(location @steptare_idiomorph//:idiomorph.min.js) <(echo ';') $(location page.js)
            echo '}'
        } > $@""",
)

steptare_library(
    name = "page",
    srcs = glob(["*.cc"]) + ["embedded.cc"],
    hdrs = glob(["*.h"]),
    deps = ["//views"],
)
