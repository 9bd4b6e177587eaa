# shellcheck shell=bash
# Runs the pinned Bazel and sets up the pinned tools. Sourced by ./dev after install.sh.

# Sets STEPTARE_PREFIX: the compiler, the libraries and Python.
use_libs() {
  STEPTARE_PREFIX=$(conda_env libs)
  export STEPTARE_PREFIX
}

# Prints the flags that depend on this machine, as a bazelrc file.
machine_bazelrc() {
  local rules_cc
  echo "common '--repo_env=STEPTARE_PREFIX=$STEPTARE_PREFIX'"
  echo "common '--repo_env=STEPTARE_IDIOMORPH=$(idiomorph)'"
  echo "common '--override_repository=rules_java_builtin=${root:?}/tools/bazel/no_java'"
  echo "build '--disk_cache=${cache:?}/bazel-cache' --experimental_disk_cache_gc_max_size=8G"
  # Without Debian's copy of rules_cc, Bazel downloads the version that it pins itself.
  if has_apt; then
    rules_cc=$(debian_env rules-cc bazel-rules-cc)
    echo "common '--override_repository=rules_cc=$rules_cc/usr/share/bazel/rules/cc'"
    echo "common --repository_disable_download"
  fi
}

# bazel_in WORKSPACE ARGS...
bazel_in() {
  local workspace=$1 prefix flags rc
  shift
  [[ -n ${release_flags:-} ]] || use_libs # use_release has chosen others.
  prefix=$(conda_env bazel)
  flags=$(machine_bazelrc)
  [[ $* != *--config=[at]san* ]] || flags+=$'\n'"common '--repo_env=STEPTARE_CLANG=$(conda_env lint)'"
  rc=$cache/bazelrc-$(echo "$flags" | digest)
  [[ -s $rc ]] || echo "$flags" >"$rc"
  (
    cd "$workspace" || exit
    JAVA_HOME=$prefix/lib/jvm exec "$prefix/bin/bazel-real" --nohome_rc "--bazelrc=$rc" \
      "--output_user_root=$prefix/share/bazel" --max_idle_secs=900 \
      --host_jvm_args=--enable-native-access=ALL-UNNAMED \
      --host_jvm_args=--sun-misc-unsafe-memory-access=allow "$@"
  )
}

bazel() { bazel_in "$root" "$@"; }

# Builds targets, and prints only what goes wrong.
build_quietly() {
  bazel build --noshow_progress --show_result=0 --ui_event_filters=-info,-stdout "$@" >&2
}

# Puts the pinned tools at hand, and the targets tagged `exec`: the command and the Python package.
use_tools() {
  use_libs
  use_servers
  build_quietly --build_tag_filters=exec //...
  export CC=$STEPTARE_PREFIX/bin/x86_64-conda-linux-gnu-gcc
  export CXX=$STEPTARE_PREFIX/bin/x86_64-conda-linux-gnu-g++
  export ADDR2LINE=$STEPTARE_PREFIX/bin/x86_64-conda-linux-gnu-addr2line
  # Builds with other flags repoint bazel-bin, so the folder is named by its real path.
  STEPTARE_BIN=$(cd "$root/bazel-bin" && pwd -P)
  export STEPTARE_BIN
  export PATH=$STEPTARE_BIN/cli:$STEPTARE_PREFIX/bin:$PATH
  export PYTHONPATH=$STEPTARE_BIN/python/site${PYTHONPATH:+:$PYTHONPATH}
  export PYTHONNOUSERSITE=1
}

# use_linters [PATH...]: puts the linters on PATH and lists the project's files in lint_files.
use_linters() {
  local prefix file
  prefix=$(conda_env lint)
  PATH=$prefix/bin:$PATH
  lint_files=()
  while IFS= read -r file; do
    [[ ! -f $file ]] || lint_files+=("$file")
  done < <(git ls-files --cached --others --exclude-standard -- "$@")
  ((${#lint_files[@]})) || die "no file of the project matches: $*"
}

# each_file PATTERN CMD...: runs the command on those of lint_files that match.
each_file() {
  local pattern=$1
  shift
  printf '%s\n' "${lint_files[@]}" | { grep -E "$pattern" || true; } | xargs -r -d '\n' "$@"
}
