load("@rules_cc//cc:defs.bzl", "cc_library")

# The targets that other workspaces depend on. Each heavy dependency has its own.
package(default_visibility = ["//visibility:public"])

# The account: no HTTP, curl or libtorch.
alias(
    name = "run",
    actual = "//trainer:run",
)

alias(
    name = "server",
    actual = "//metrics/server",
)

alias(
    name = "log",
    actual = "//job/log",
)

alias(
    name = "push",
    actual = "//metrics/push",
)

alias(
    name = "textfile",
    actual = "//metrics/textfile",
)

# The live merge of ranks, over any store.
alias(
    name = "ranks",
    actual = "//trainer/ranks",
)

# All the exporters, set up by options or by the STEPTARE_ variables.
alias(
    name = "exporters",
    actual = "//trainer/exporters",
)

# All that needs no libtorch. `./dev package` ships this and `torch`, with whatever they depend on.
cc_library(
    name = "steptare",
    deps = [
        ":exporters",
        ":run",
    ],
)

# The parts that need libtorch, and then all of them.

alias(
    name = "torchscript",
    actual = "//compile:torchscript",
)

alias(
    name = "device",
    actual = "//trainer/device",
)

alias(
    name = "state",
    actual = "//toolkit/state",
)

alias(
    name = "torch_store",
    actual = "//trainer/ranks:torch_store",
)

alias(
    name = "prepare",
    actual = "//toolkit/prepare",
)

alias(
    name = "bench",
    actual = "//toolkit/bench",
)

cc_library(
    name = "torch",
    deps = [
        ":bench",
        ":device",
        ":prepare",
        ":state",
        ":steptare",
        ":torch_store",
        ":torchscript",
    ],
)
