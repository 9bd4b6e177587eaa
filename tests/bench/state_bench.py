"""How long a save from Python blocks, against one flat copy, a copy to fresh memory and torch.save.

usage: state_bench.py [--device DEVICE] [--2b]

--2b measures two billion bfloat16 parameters instead, which takes 16 GB. Targets hold for the CPU.
"""

import argparse
import ctypes
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch
from steptare.state import Checkpointer, Staging, sharded_cpu_state_dict


def milliseconds(work):
    start = time.perf_counter()
    result = work()  # noqa: F841 - freeing it is not part of the time
    return (time.perf_counter() - start) * 1e3


def status_bytes(key):
    (line,) = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(key))
    return int(line.split()[1]) * 1024


def return_free_memory():
    ctypes.CDLL(None).malloc_trim(0)


def report(what, ratio, most=None, least=None):
    met = (most is None or ratio <= most) and (least is None or ratio >= least)
    target = f"<= {most:<5}" if most else f">= {least:<5}" if least else ""
    print(f"  {what:28} {ratio:8.2f}" + (f"   target {target} {'met' if met else 'MISSED'}" if target else ""))
    return met


def measure(name, count, elements, dtype, device, path, rounds=7, flat_most=None, fresh_least=None, save_least=None):
    on_cpu = device == "cpu"
    if not on_cpu:
        flat_most = fresh_least = save_least = None
    state = {f"layer{i}.weight": torch.ones(elements, dtype=dtype, device=device) for i in range(count)}
    flat, block, fresh, plain, plain_new, direct = [], [], [], [], [], []
    with Checkpointer() as checkpointer:
        return_free_memory()
        if on_cpu:
            Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before = status_bytes("VmRSS:")
        for _ in range(3):
            checkpointer.save(state, path)
        checkpointer.wait()
        extra = status_bytes("VmHWM:") - before if on_cpu else checkpointer.staging_bytes

        source = torch.ones(count * elements, dtype=dtype, device=device)
        target = torch.zeros(count * elements, dtype=dtype, pin_memory=not on_cpu)
        for _ in range(rounds):
            flat.append(milliseconds(lambda source=source, target=target: target.copy_(source)))
            block.append(milliseconds(lambda: checkpointer.save(state, path)))
            checkpointer.wait()
        del source, target
    staging = Staging()
    for _ in range(4):
        direct.append(milliseconds(lambda: sharded_cpu_state_dict(state, staging=staging)))
    staging.release()
    for _ in range(3):
        return_free_memory()
        fresh.append(milliseconds(lambda: {key: tensor.to("cpu", copy=True) for key, tensor in state.items()}))
        path.unlink()
        plain_new.append(milliseconds(lambda: torch.save(state, path)))
        plain.append(milliseconds(lambda: torch.save(state, path)))  # Over the previous file, as our saves are.
    path.unlink()

    flat, block, fresh, plain, direct = map(statistics.median, (flat, block, fresh, plain, direct[1:]))
    print(
        f"{name}: block {block:.1f} ms, flat copy {flat:.1f} ms, fresh memory {fresh:.1f} ms, "
        f"torch.save {plain:.0f} ms, sharded_cpu_state_dict {direct:.1f} ms"
    )
    return all(
        [
            report("block / flat copy", block / flat, most=flat_most),
            report("fresh memory / block", fresh / block, least=fresh_least),
            report("torch.save / block", plain / block, least=save_least),
            report("the same, to a new file", statistics.median(plain_new) / block),
            report("peak extra memory / state", extra / (count * elements * dtype.itemsize), most=1.1),
        ]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--2b", dest="large", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        where = (options.device, Path(folder) / "state.pt")
        if options.large:
            return measure("2B bfloat16 parameters", 250, 8_000_000, torch.bfloat16, *where, rounds=3)
        few = measure(
            "500 MB in 150 tensors", 150, 833_334, torch.float32, *where, flat_most=1.25, fresh_least=2.5, save_least=10
        )
        many = measure("20,000 tensors of 16 KB", 20_000, 4096, torch.float32, *where, flat_most=1.6, save_least=10)
        return few and many


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
