# shellcheck shell=bash
# Runs all tests: C++ and Python, under the sanitizers where they need no libtorch
(($# == 0)) || die "test takes no arguments; for a part use ./dev bazel test TARGET or ./dev exec pytest PATH"
cd "${root:?}" || exit
reports=$(mktemp -d)
trap 'rm -rf "$reports"' EXIT

# record FILE CMD...: a failing part does not stop the others, and is counted at the end.
record() {
  local file=$1 status=0
  shift
  stage "tests, ${file%.*}" "$@" || status=$?
  echo "$reports/$file=$status" >>"$reports/runs"
}

cpp_tests() {
  record "$1.json" bazel test "${@:2}" --keep_going --noshow_progress "--build_event_json_file=$reports/$1.json" //...
}

# python_tests NAME CMD... : CMD starts pytest.
python_tests() { record "$1.xml" "${@:2}" -q "--junitxml=$reports/$1.xml"; }

# These mostly wait, so they are installed beside the builds. A failure shows where each is used.
(for name in python-3.12 python-3.14 jax triton; do conda_env $name; done && use_servers && use_chromium) >/dev/null &
cpp_tests cpp-tsan --config=tsan
cpp_tests cpp-asan --config=asan
record asan-extension.none build_quietly --config=asan --nobuild_tests_only //python:site
sanitized=$(realpath bazel-bin/python/site)
# This also builds the examples, which the Python tests run. Benchmarks are left to ./dev bench.
cpp_tests cpp --build_tag_filters=-bench,-sanitized --test_tag_filters=-sanitized
wait
use_chromium
use_tools
# As in an installed package. Where Python is told to write no bytecode, each job would compile ours again.
python -m compileall -q "$STEPTARE_BIN/python/site" "$sanitized"
CLANG=$(conda_env lint)/bin/clang
export CLANG
# Each worker has a core, so more threads would only spin.
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-2} OMP_WAIT_POLICY=passive KMP_BLOCKTIME=0
# The stack reader is tried on each version of Python that it knows.
OTHER_PYTHONS=$(conda_env python-3.12)/bin/python:$(conda_env python-3.14)/bin/python
export OTHER_PYTHONS
# Three workers keep two cores busy. More beside them only make tests with a deadline fail.
python_tests python python -m pytest --numprocesses=$(($(nproc) < 3 ? 3 : 4)) --dist=loadfile --durations=10
# JAX and this libtorch cannot share an environment. These take one core, which the next stage leaves idle.
jax=$(conda_env jax)
triton=$(conda_env triton)
{
  python_tests jax "$jax/bin/python" -m pytest tests/python/test_{jax,jax_scripts,keras}.py
  python_tests triton "$triton/bin/python" -m pytest tests/python/test_triton.py
} &>"$reports/beside.txt" &
# Python frees little at its end, so leaks are not looked for.
runtime=$(echo "$(conda_env lint)"/lib/clang/*/lib/linux/libclang_rt.asan-x86_64.so)
python_tests python-asan env OTHER_PYTHONS= STEPTARE_TEST_STACKS=500 "PYTHONPATH=$sanitized" PYTHONMALLOC=malloc \
  ASAN_OPTIONS=detect_leaks=0:malloc_context_size=2 "LD_PRELOAD=$runtime:$STEPTARE_PREFIX/lib/libstdc++.so" \
  python -m pytest --numprocesses=2 --dist=worksteal tests/python/test_{run,process,device,interruptions,threads,state_checkpoint,stack_soak}.py
wait
cat "$reports/beside.txt"
xargs -d '\n' python tools/count_tests.py <"$reports/runs" || exit 1
