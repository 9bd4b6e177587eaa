"""Has an exit handler, and a status of its own."""

import atexit
import sys

from harness import loop

atexit.register(print, "at exit")
for _ in loop(range(3)):
    sys.exit(3)
