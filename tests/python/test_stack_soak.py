"""The short form of `./dev bench stack_soak`."""

import json
import subprocess

import stack_soak


def test_stacks_are_taken_with_no_crash_hang_short_write_or_lost_timeout(python):
    done = subprocess.run([python, stack_soak.__file__, "10000", "1"], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    counts = json.loads(done.stdout)
    assert counts["stacks"] >= 10000 and counts["with_native_frames"] > 0 and len(counts["rounds"]) == 8
