"""A million stacks, beside threads that start and end, throw, load libraries, compile, fork, write and time out."""

import json
import subprocess
import sys
import time
from pathlib import Path

import targets

SOAK = Path(__file__).parents[1] / "support/stack_soak.py"

start = time.monotonic()
done = subprocess.run([sys.executable, SOAK, "1000000", "2", "--torch"], stdout=subprocess.PIPE, text=True)
targets.judge("status after a crash, hang, short write or wrong stack", str(done.returncode), "0", done.returncode == 0)
if done.returncode == 0:
    counts = json.loads(done.stdout)
    print(f"{counts['stacks']:,} stacks in {time.monotonic() - start:.0f} s, beside {counts['rounds']}")
    print(f"with native frames: {counts['with_native_frames'] / counts['looked_at']:.1%}")
    targets.at_most(
        "share that had a gap for its Python frames", counts["without_python_frames"] / counts["looked_at"], 0.01
    )
    # It has the wait for a core and for the GIL in it. A timeout that each stack began again would never end.
    targets.at_most("latest timeout of 0.05 s, seconds late", counts["lateness"], 2)
sys.exit(bool(targets.missed))
