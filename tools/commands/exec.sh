# shellcheck shell=bash
# Runs a command with the pinned tools and the built programs at hand: ./dev exec CMD...
(($#)) || die "exec needs a command, as in: ./dev exec python"
use_tools
exec "$@"
