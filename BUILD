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
