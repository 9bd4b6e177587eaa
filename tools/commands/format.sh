# shellcheck shell=bash
# Formats every file, or those named
cd "${root:?}" || exit
use_linters "$@"
each_file '\.(cc|h)$' clang-format -i
each_file '(^|/)(BUILD|WORKSPACE)$|\.(bzl|bazel)$' buildifier
each_file '\.pyi?$' ruff check --quiet --fix-only
each_file '\.pyi?$' ruff format --quiet
