"""Writes more than a pipe holds, to a reader that is slow."""

import os
import subprocess

from harness import loop

with subprocess.Popen(["sh", "-c", "sleep 1; wc -c"], stdin=subprocess.PIPE) as reader:
    print([os.write(reader.stdin.fileno(), b"x" * 200_000) for _ in loop(range(2))], flush=True)
