"""Looks at itself, and dies of an exception."""

import os
import sys
import tempfile

from harness import loop

print(sorted(globals()), __name__, __package__, __spec__, sys.argv[1:], sys.path[0] == os.path.dirname(__file__))
os.environ["TMPDIR"] = os.getcwd()
print(tempfile.gettempdir() == os.getcwd())
for step in loop(range(3)):
    print(1 / (2 - step))
