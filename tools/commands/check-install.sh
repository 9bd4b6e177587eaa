# shellcheck shell=bash
# Tries every way to install, each in an empty folder: ./dev check-install [PYTEST ARGS...]
# Then the launchers, notebooks and trackers that need an environment of their own.
# It takes minutes. pip's git install and the Bazel hosts use the last commit. STEPTARE_DIST names a
# folder of packages to try, in place of new ones.
if [[ -n ${STEPTARE_DIST:-} ]]; then
  STEPTARE_DIST=$(realpath -e "$STEPTARE_DIST")
else
  STEPTARE_DIST=$(mktemp -d)
  trap 'rm -rf "$STEPTARE_DIST"' EXIT
  "${root:?}/dev" package --out "$STEPTARE_DIST"
fi
cd "$root" || exit
STEPTARE_RELEASE_PREFIX=$(conda_env release)
STEPTARE_OTHER_LIBTORCH=$(conda_env torch-2.10)
STEPTARE_BAZEL_PREFIX=$(conda_env bazel)
STEPTARE_OLDEST_RUNTIME=$(conda_env oldest-runtime)
STEPTARE_PACKAGING=$(conda_env packaging)
STEPTARE_CONDA=$(conda_client)
STEPTARE_IDIOMORPH=$(idiomorph)
for minor in 10 11 14; do
  trainer=$(conda_env "trainer-3.$minor")
  export "STEPTARE_TRAINER_$minor=$trainer"
done
STEPTARE_RULES_CC=
if has_apt; then
  STEPTARE_RULES_CC=$(debian_env rules-cc bazel-rules-cc)/usr/share/bazel/rules/cc
fi
export STEPTARE_DIST STEPTARE_RELEASE_PREFIX STEPTARE_OTHER_LIBTORCH STEPTARE_BAZEL_PREFIX STEPTARE_RULES_CC
export STEPTARE_OLDEST_RUNTIME STEPTARE_PACKAGING STEPTARE_CONDA STEPTARE_IDIOMORPH
use_tools
python -m pytest -v tests/install/test_packages.py tests/install/slow_checks.py "$@"
# Status 5 means that the arguments chose none of these.
"$(conda_env outside)/bin/python" -m pytest -v tests/install/outside_tools.py "$@" || (($? == 5))
