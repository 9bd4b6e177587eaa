# shellcheck shell=bash
# Runs all linters, on every file or on those named, and writes compile_commands.json
cd "${root:?}" || exit
use_linters "$@"
status=0
each_file '\.(cc|h)$' clang-format --dry-run --Werror || status=1
each_file '(^|/)(BUILD|WORKSPACE)$|\.(bzl|bazel)$' buildifier -mode=check -lint=warn \
  -warnings=-module-docstring,-function-docstring-args,-function-docstring-return || status=1
each_file '\.sh$|^dev$|^\.ci/run$' shellcheck --external-sources || status=1
each_file '\.pyi?$' ruff check --quiet || status=1
each_file '\.pyi?$' ruff format --quiet --diff || status=1
use_libs
mypy --no-error-summary --python-executable "$STEPTARE_PREFIX/bin/python" || status=1
execution_root=$(bazel info execution_root 2>/dev/null)
bazel aquery --noshow_progress --ui_event_filters=-info --output=jsonproto 'mnemonic(CppCompile, //...)' |
  python tools/clang_tidy.py "$execution_root" "${cache:?}/clang-tidy" "${lint_files[@]:?}" || status=1
((status == 0)) && echo "Lint is clean."
exit $status
