# shellcheck shell=bash
# Runs the C++ tests without libtorch, and each Arm wheel, under qemu: ./dev check-arm
# STEPTARE_DIST names a folder of packages to try, in place of new ones.
# shellcheck source=tools/env/release.sh
source "${root:?}/tools/env/release.sh"
use_scratch_build
STEPTARE_DIST=$(realpath "${STEPTARE_DIST:-${scratch:?}}")
[[ $STEPTARE_DIST != "$scratch" ]] || "$root/dev" package --machine aarch64 --out "$scratch"
cd "$root" || exit
use_tools
use_release aarch64
triple=aarch64-conda-linux-gnu
export QEMU_LD_PREFIX=${compiler:?}/$triple/sysroot
QEMU_EXECVE=$(conda_env qemu)/bin/qemu-execve-aarch64
export QEMU_EXECVE STEPTARE_DIST STEPTARE_CROSS=$compiler/bin/$triple-g++
STEPTARE_ARM_RUNTIME=$(echo "$compiler"/lib/gcc/$triple/*)
export STEPTARE_ARM_RUNTIME

# conda-forge's GoogleTest is not to be had for Arm everywhere, so it is built from Debian's sources.
# shellcheck disable=SC2329 # install_once calls it
build_googletest() {
  local name sources
  sources=$(debian_env googletest googletest)/usr/src/googletest
  mkdir -p "$1/lib" && cp -r "$sources"/google{test,mock}/include "$1" && cd "$1" || return
  for name in test mock; do
    "$STEPTARE_CROSS" -std=c++20 -fPIC -Iinclude "-I$sources/google$name" -c "$sources/google$name/src/g$name-all.cc" &&
      "$compiler/bin/$triple-ar" rc "lib/libg$name.a" "g$name-all.o" || return
  done
}
cp -rsf "$(install_once "${cache:?}/googletest-aarch64" build_googletest)"/{include,lib} "$STEPTARE_PREFIX"

status=0
bazel "${startup[@]:?}" test "${release_flags[@]:?}" --noshow_progress --keep_going --build_tests_only \
  --test_tag_filters=sanitized "--run_under=$QEMU_EXECVE" --test_env=QEMU_LD_PREFIX \
  --test_timeout=900 "--test_env=GTEST_FILTER=-$(grep -v '^#' tests/not_emulated.txt | paste -sd:)" //tests/... || status=1
for minor in 10 11 12 13 14; do
  prefix=$(python_for "3.$minor" aarch64)
  export "STEPTARE_ARM_PYTHON_$minor=$prefix/bin/python"
done
python -m pytest -v tests/install/on_arm.py || status=1
exit $status
