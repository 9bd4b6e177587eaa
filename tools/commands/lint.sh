# shellcheck shell=bash
# Runs all linters, on every file or on those named, and writes compile_commands.json
cd "${root:?}" || exit
use_linters "$@"
status=0

formats() {
  each_file '\.(cc|h)$' clang-format --dry-run --Werror || status=1
  each_file '(^|/)(BUILD|WORKSPACE)$|\.(bzl|bazel)$' buildifier -mode=check -lint=warn \
    -warnings=-module-docstring,-function-docstring-args,-function-docstring-return || status=1
  each_file '\.sh$|^dev$|^\.ci/run$' shellcheck --external-sources || status=1
  each_file '\.pyi?$' ruff check --quiet || status=1
  each_file '\.pyi?$' ruff format --quiet --diff || status=1
}

# The linters' Python has no torch, and the extension needs none.
stub() {
  build_quietly //python:site &&
    PYTHONPATH=$(realpath bazel-bin/python/site) MYPYPATH=python stubtest --concise steptare._core \
      --mypy-config-file tools/stubtest.ini --allowlist tools/stubtest.txt
}

tidy() {
  bazel aquery --noshow_progress --ui_event_filters=-info,-warning --define=steptare_checkout=0 --output=jsonproto \
    'mnemonic(CppCompile, //...)' | python tools/clang_tidy.py "$1" "${cache:?}/clang-tidy" "${lint_files[@]:?}"
}

stage "lint, formats" formats
use_libs
stage "lint, mypy" mypy --no-error-summary --python-executable "$STEPTARE_PREFIX/bin/python" || status=1
stage "lint, stubtest and its build" stub || status=1
stage "lint, clang-tidy" tidy "$(bazel info execution_root 2>/dev/null)" || status=1
((status == 0)) && echo "Lint is clean."
exit $status
