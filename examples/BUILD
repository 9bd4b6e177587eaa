load("//tools/bazel:defs.bzl", "steptare_binary", "steptare_library")

genrule(
    name = "built_in_text",
    srcs = ["//docs:manual"],
    outs = ["built_in_text.cc"],
    cmd = """{
        echo '#include <string>'
        echo 'namespace demo { std::string BuiltInText() { return'
        cat $(SRCS) | od -An -v -to1 | sed -e 's/ /\\\\/g' -e 's/.*/"&"/'
        echo '; } }'
    } > $@""",
)

steptare_library(
    name = "demo_text",
    srcs = [
        "demo_figures.cc",
        "demo_flags.cc",
        ":built_in_text",
    ],
    hdrs = [
        "demo_figures.h",
        "demo_flags.h",
    ],
    copts = ["-Og"],
    implementation_deps = [
        "//views",
        "@steptare_cli11",
    ],
)

steptare_library(
    name = "demo_model",
    hdrs = ["demo_model.h"],
    visibility = ["//tests:__subpackages__"],
    deps = ["@steptare_libtorch"],
)

steptare_library(
    name = "demo_ranks",
    srcs = ["demo_ranks.cc"],
    hdrs = ["demo_ranks.h"],
    torch = True,
    deps = [
        "//examples/ranks:host_store",
    ],
)

steptare_binary(
    name = "demo",
    srcs = ["demo.cc"],
    lines = True,  # A stall then names its line.
    torch = True,
    deps = [
        ":demo_model",
        ":demo_ranks",
        ":demo_text",
        "//compile:torchscript",
        "//toolkit/state",
        "//trainer:run",
        "//trainer/device",
        "//trainer/exporters",
        "//trainer/ranks:torch_store",
        "//views",
    ],
)
