# shellcheck shell=bash disable=SC2329
# Runs all linters, on every file or on those named, and writes compile_commands.json
cd "${root:?}" || exit
use_linters "$@"
status=0

formats() {
  local status=0
  each_file '\.(cc|h)$' clang-format --dry-run --Werror || status=1
  each_file '(^|/)(BUILD|WORKSPACE)$|\.(bzl|bazel)$' buildifier -mode=check -lint=warn \
    -warnings=-module-docstring,-function-docstring-args,-function-docstring-return || status=1
  each_file '\.sh$|^dev$|^\.ci/run$' shellcheck --external-sources || status=1
  each_file '\.pyi?$' ruff check --quiet || status=1
  each_file '\.pyi?$' ruff format --quiet --diff || status=1
  return "$status"
}

# The linters' Python has no torch, and the extension needs none. What is passed over holds for all that
# nanobind makes. It is told by its message, since an allowlist would also hide a name that is missing.
stub() {
  local found usual='metaclass differs$|is not a function$|is a disjoint base|is read-only|__init__ is inconsistent'
  usual+='|stub does not have \*args'
  build_quietly //python:site || return
  found=$(PYTHONPATH=$(realpath bazel-bin/python/site) MYPYPATH=python stubtest --concise \
    --mypy-config-file <(printf '[mypy]\nfollow_imports = silent\n') steptare._core 2>&1) ||
    (($? == 1)) || found+="stubtest crashed"
  ! grep -Ev "$usual" <<<"$found"
}

# What the oldest Python's own library lacks. Other packages are left out, since they are for a newer one.
oldest_python() {
  mypy --config-file= --no-error-summary --cache-dir=.mypy_cache/oldest --python-version 3.10 --no-site-packages \
    --ignore-missing-imports python/steptare
}

tidy() {
  bazel aquery --noshow_progress --ui_event_filters=-info,-warning --define=steptare_checkout=0 --output=jsonproto \
    'mnemonic(CppCompile, //...)' | python tools/clang_tidy.py "$1" "${cache:?}/clang-tidy" "${lint_files[@]:?}"
}

stage "lint, formats" formats || status=1
stage "lint, Python 3.10" oldest_python || status=1
use_libs
# It takes one core, and the rest can use the other. stubtest crashes while the default cache is locked.
stage "lint, mypy" mypy --no-error-summary --cache-dir=.mypy_cache/source --python-executable "$STEPTARE_PREFIX/bin/python" &
mypy=$!
stage "lint, stubtest and its build" stub || status=1
stage "lint, clang-tidy" tidy "$(bazel info execution_root 2>/dev/null)" || status=1
wait "$mypy" || status=1
((status == 0)) && echo "Lint is clean."
exit $status
