# shellcheck shell=bash
# The builds that are fit for other machines. Sourced by the commands that need them.

write_old_runtime() { "$(conda_env release)/bin/python" -BEs "${root:?}/tools/package/old_runtime.py" "$@"; }

# python_for VERSION MACHINE: the prefix of a bare Python.
python_for() { conda_env "python-$1$([[ $2 == x86_64 ]] || echo "-$2")"; }

# use_release MACHINE: sets STEPTARE_PREFIX, $compiler, $runtime and $release_flags for that processor.
use_release() {
  local release
  release=$(conda_env release)
  export STEPTARE_PREFIX=$release
  compiler=$release
  if [[ $1 == aarch64 ]]; then
    STEPTARE_PREFIX=$(conda_env release-aarch64)
    compiler=$(conda_env cross)
    ln -sf "$release"/include/{CLI,httplib.h} "$STEPTARE_PREFIX/include/" # They are headers alone.
  fi
  runtime=$({ echo "$compiler" && cat "$root"/tools/package/{old_runtime.*,binaries.py}; } | digest)
  runtime=$(install_once "${cache:?}/runtime-$runtime" write_old_runtime "$compiler")
  # shellcheck disable=SC2034 # for the caller
  release_flags=(--symlink_prefix=/ --copt=-w "--repo_env=STEPTARE_COMPILER=$compiler"
    "--linkopt=$runtime/libstdc++.so" "--linkopt=-Wl,--allow-shlib-undefined")
}

# Sets $scratch, and in $startup a build folder inside it, so that the checkout's build stays warm.
use_scratch_build() {
  scratch=$(mktemp -d)
  startup=("--output_base=$scratch/bazel")
  trap 'bazel "${startup[@]}" shutdown 2>/dev/null; chmod -R u+w "$scratch" && rm -rf "$scratch"' EXIT
}
