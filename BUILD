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
    actual = "//metrics/log",
)

alias(
    name = "push",
    actual = "//metrics/push",
)

alias(
    name = "textfile",
    actual = "//metrics/textfile",
)

# All the exporters, set up by options or by the STEPTARE_ variables.
alias(
    name = "exporters",
    actual = "//trainer/exporters",
)
