# shellcheck shell=bash
# Writes the C++ archive and the wheel to dist/: ./dev package [--wheel] [--out DIR] [--local]
# --wheel leaves out the archive. --local packs the checkout's own build, which is quick but gives
# packages for this machine alone.
out=${root:?}/dist
options=()
portable=true
while (($#)); do
  case $1 in
  --wheel) options+=(--wheel) ;;
  --local) options+=(--local) && portable=false ;;
  --out) out=${2:?--out needs a folder} && shift ;;
  *) die "package takes --wheel, --out DIR and --local, not '$1'" ;;
  esac
  shift
done
scratch=$(mktemp -d)
trap 'chmod -R u+w "$scratch" && rm -rf "$scratch"' EXIT

startup=()
flags=(--keep_going --noshow_progress --show_result=0 "--ui_event_filters=-info,-stdout")
if $portable; then
  # An old compiler, linked to its own old C++ runtime, makes programs that take any newer runtime.
  # The build has a folder of its own, so the checkout's stays warm.
  use_libs() { STEPTARE_PREFIX=$(conda_env release); }
  use_libs
  startup=("--output_base=$scratch/bazel" --batch)
  flags+=(--symlink_prefix=/ --copt=-w "--linkopt=$STEPTARE_PREFIX/x86_64-conda-linux-gnu/lib/libstdc++.so")
  bin=$scratch/bazel/execroot/steptare/bazel-out/k8-opt/bin
else
  use_libs
  bin=$root/bazel-bin
fi

make_packages() {
  "$STEPTARE_PREFIX/bin/python" -BEs "$root/tools/package/make_packages.py" "$scratch/rules.json" "${options[@]}" "$@"
}

echo "dev: building the packages" >&2
bazel "${startup[@]}" query --noshow_progress --ui_event_filters=-info --output=streamed_jsonproto \
  'kind("cc_library|alias", //...)' >"$scratch/rules.json"
targets=$(make_packages --list-targets)
# shellcheck disable=SC2086 # a list of targets
bazel "${startup[@]}" build "${flags[@]}" $targets >&2
make_packages --bin "$bin" --out "$out"
