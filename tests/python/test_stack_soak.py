"""The short form of `./dev bench stack_soak`."""

import json
import os
import subprocess

import stack_soak


def test_stacks_are_taken_with_no_crash_hang_short_write_or_lost_timeout(python):
    stacks = os.environ.get("STEPTARE_TEST_STACKS", "10000")
    done = subprocess.run([python, stack_soak.__file__, stacks, "1"], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    counts = json.loads(done.stdout)
    assert counts["stacks"] >= int(stacks) and counts["with_native_frames"] > 0 and len(counts["rounds"]) == 8
