# shellcheck shell=bash
# Runs the demo with `steptare serve`, a real Prometheus, and Grafana where it is installed: ./dev stack --help
use_libs
use_servers
echo "dev: building the demo" >&2
build_quietly //examples:demo //cli:steptare
exec "$STEPTARE_PREFIX/bin/python" -s "${root:?}/tools/stack.py" "$(realpath "$root/bazel-bin/examples/demo")" "$@"
