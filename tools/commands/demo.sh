# shellcheck shell=bash
# Trains a small language model and serves its metrics: ./dev demo --help
echo "dev: building the demo" >&2
build_quietly //examples:demo
exec "${root:?}/bazel-bin/examples/demo" "$@"
