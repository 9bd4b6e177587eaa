# shellcheck shell=bash
# Writes the wheels and the C++ archives to dist/: ./dev package [--wheel] [--python 3.N] [--machine NAME] [--out DIR]
# --wheel leaves out the archives. --python and --machine (x86_64 or aarch64) choose one of each. --local packs the
# checkout's own build, which is quick but gives packages for this machine alone.
# shellcheck source=tools/env/release.sh
source "${root:?}/tools/env/release.sh"
out=$root/dist
archive=(archive)
pythons=(3.10 3.11 3.12)
machines=(x86_64 aarch64)
portable=true
runtime=
while (($#)); do
  case $1=${2:-} in
  --wheel=*) archive=() ;;
  --local=*) portable=false && pythons=(3.12) && machines=(x86_64) ;;
  --python=3.1[01]) pythons=("$2") && shift ;;
  --python=3.1[2-9]) pythons=(3.12) && shift ;;
  --machine=x86_64 | --machine=aarch64) machines=("$2") && shift ;;
  --out=?*) out=$2 && shift ;;
  *) die "package takes --wheel, --python 3.10 or later, --machine x86_64 or aarch64, --out DIR and --local, not '$*'" ;;
  esac
  shift
done
if $portable; then
  use_scratch_build
  bin=$scratch/bazel/execroot/steptare/bazel-out/k8-opt/bin
  python=$(conda_env release)/bin/python
else
  use_libs
  bin=$root/bazel-bin
  python=$STEPTARE_PREFIX/bin/python
  compiler=$STEPTARE_PREFIX
  scratch=$(mktemp -d)
  startup=()
  release_flags=()
  trap 'rm -rf "$scratch"' EXIT
fi

make_packages() { "$python" -BEs "$root/tools/package/make_packages.py" "$scratch/rules.json" "$@"; }

for machine in "${machines[@]}"; do
  ! $portable || use_release "$machine"
  [[ -e $scratch/rules.json ]] || bazel "${startup[@]}" query --noshow_progress --ui_event_filters=-info \
    --output=streamed_jsonproto 'kind("cc_library|alias", //...)' >"$scratch/rules.json"
  for package in "${pythons[@]}" "${archive[@]}"; do
    echo "dev: building $package for $machine" >&2
    flags=(--keep_going --noshow_progress --show_result=0 "--ui_event_filters=-info,-stdout" "${release_flags[@]}")
    [[ $package != 3.1[01] ]] || flags+=("--repo_env=STEPTARE_OLDER_PYTHON=$(python_for "$package" "$machine")")
    targets=$(make_packages "$package" --list-targets)
    # shellcheck disable=SC2086 # a list of targets
    bazel "${startup[@]}" build "${flags[@]}" $targets >&2
    make_packages "$package" --prefix "$STEPTARE_PREFIX" --compiler "$compiler" ${runtime:+--runtime "$runtime"} \
      --bin "$bin" --out "$out"
  done
done
