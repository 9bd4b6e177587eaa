# shellcheck shell=bash
# Runs all tests: C++, the torch-free ones again under the sanitizers, and Python
(($# == 0)) || die "test takes no arguments; for a part use ./dev bazel test TARGET or ./dev exec pytest PATH"
cd "${root:?}" || exit
reports=$(mktemp -d)
trap 'rm -rf "$reports"' EXIT
runs=()

# record NAME CMD...: a failing part does not stop the others, and is counted at the end.
record() {
  local name=$1 status=0
  shift
  "$@" || status=$?
  runs+=("$reports/$name=$status")
}

for config in asan tsan; do
  record "$config.json" bazel test --config=$config --keep_going --noshow_progress \
    "--build_event_json_file=$reports/$config.json" //...
done
# This also builds the examples and benchmarks, some of which the Python tests run.
record plain.json bazel test --keep_going --noshow_progress \
  "--build_event_json_file=$reports/plain.json" //...
use_chromium
use_tools
record pytest.xml python -m pytest -q "--junitxml=$reports/pytest.xml"
# JAX and this libtorch cannot share an environment.
jax=$(conda_env jax)
record jax.xml "$jax/bin/python" -m pytest -q "--junitxml=$reports/jax.xml" tests/python/test_jax.py
python tools/count_tests.py "${runs[@]}"
