# shellcheck shell=bash
# Runs the detectors' tests on other versions of torch: ./dev check-torch [VERSION...]
# A version is the pinned one, or has its list in tools/env/torch-VERSION.txt.
cd "${root:?}" || exit
pinned=$(sed -n 's/^libtorch=\([0-9]*\.[0-9]*\).*/\1/p' tools/env/libs.txt)
mapfile -t known < <(basename -s .txt tools/env/torch-*.txt | cut -d- -f2 | sort -V)
known+=("$pinned")
(($#)) || set -- "${known[@]}"
for version in "$@"; do
  [[ " ${known[*]} " == *" $version "* ]] || die "there is no list for torch '$version'; there is for: ${known[*]}"
done
use_tools
results=$(mktemp -d)
trap 'chmod -R u+w "$results" && rm -rf "$results"' EXIT

# Whatever fails or crashes here leaves its mark in the results, and the table judges those.
for version in "$@"; do
  printf '\n== torch %s\n' "$version"
  torch=$STEPTARE_PREFIX
  [[ $version == "$pinned" ]] || torch=$(conda_env "torch-$version")
  mkdir -p "$results/$version"
  program=$STEPTARE_BIN/tests/compile/torchscript_test
  if [[ $version == "$pinned" ]]; then
    build=(build)
  else
    # A folder of its own, so the checkout's build stays warm.
    build=("--output_base=$results/bazel" --batch build --symlink_prefix=/ "--repo_env=STEPTARE_LIBTORCH=$torch")
    program=$results/bazel/execroot/steptare/bazel-out/k8-opt/bin/tests/compile/torchscript_test
  fi
  # Preloaded, since the pinned compiler makes a program look beside the pinned libtorch first.
  if bazel "${build[@]}" --noshow_progress --show_result=0 --ui_event_filters=-info //tests/compile:torchscript_test; then
    LD_PRELOAD="$torch/lib/libc10.so:$torch/lib/libtorch_cpu.so:$torch/lib/libtorch.so" \
      "$program" --gtest_brief=1 "--gtest_output=xml:$results/$version/cpp.xml" || true
  fi
  for detector in torch_compile torchscript; do
    "$torch/bin/python" tools/torch_versions/probe.py $detector >"$results/$version/$detector.txt" || true
    "$torch/bin/python" -m pytest -q --tb=short "--junitxml=$results/$version/$detector.xml" \
      "tests/python/test_$detector.py" || true
  done
done
echo
python tools/torch_versions/table.py "$results" "$@"
