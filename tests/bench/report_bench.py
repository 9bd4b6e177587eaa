"""`steptare report` against Python's json.loads over the same lines: time, growth and memory.

Times are CPU seconds, which other work on the machine disturbs least; both readers have one thread.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

MB = 1_000_000
SECOND = 10**9
START = 1_700_000_000 * SECOND
# Between two snapshots: 30 steps of 32 samples in 2 s, and 1 s of compiles.
HEADER = (
    '{"type":"header","format":"steptare-run-log","version":1,"run":"long","rank":%d,"world_size":%d,'
    '"local_rank":0,"replica":%d,"start_unix_ns":%d,"host":"node","pid":1}\n'
)
TARE = (
    '{"type":"tare","prefix":"train","step":%d,"global_step":%d,"category":"compile","start_ns":%d,'
    '"duration_ns":%d,"backend":"torch_compile","function":"forward","reason":"size mismatch at index %d"}\n'
)
SNAPSHOT = (
    '{"type":"%s","unix_ns":%d,"wall_ns":%d,"last_step_age_ns":1234567,"global_step":%d,'
    '"detectors":{"torch_compile":"exact"},"errors":{},"prefixes":[{"name":"train","gross_ns":%d,'
    '"time_ns":{"step":%d,"data_wait":%d,"compile":%d},"steps":%d,"work":{"samples":%d,"tokens":%d},'
    '"step_sum_ns":%d,"step_buckets":[0,0,0,0,0,0,0,0,0,%d,0,0,0,0,0,0,0,0,0,0,0,0,0],'
    '"compiles":{"torch_compile":%d},"scalars":{"learning_rate":0.0003,"loss":%r}}]}\n'
)


def write_log(path: Path, rank: int, ranks: int, rounds: int, compiles: int) -> None:
    with path.open("w") as log:
        log.write(HEADER % (rank, ranks, rank, START))
        for n in range(1, rounds + 1):
            wall, steps, each = 3 * n * SECOND, 30 * n, SECOND // compiles
            for i in range(compiles):
                log.write(TARE % (steps - 29 + i, steps - 30 + i, wall - 3 * SECOND + i * each, each, n % 97))
            times = (wall, n * SECOND * 3 // 2, n * SECOND // 2, n * SECOND)
            work = (steps, 32 * steps, 4096 * steps, 2 * n * SECOND, steps, compiles * n, 1 / n)
            log.write(SNAPSHOT % ("end" if n == rounds else "snapshot", START + wall, wall, steps, *times, *work))


@dataclass
class Figures:
    megabytes: float
    ours: float
    python: float
    peak_megabytes: float


def time_report(folder: Path, samples: int, rate: int) -> tuple[float, float]:
    with subprocess.Popen(["steptare", "report", "--json", folder], stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    summary = json.loads(output)
    if (summary["train_samples"], summary["train_samples_per_second"]) != (samples, rate):
        sys.exit(f"the report is wrong: {summary}")
    # The peak includes this process's size at the fork, so it errs on the high side.
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / MB


def time_python(folder: Path) -> float:
    start = time.process_time()
    for path in folder.iterdir():
        with path.open() as log:
            for line in log:
                json.loads(line)
    return time.process_time() - start


def measure(megabytes: int, ranks: int, compiles: int) -> Figures:
    rounds = megabytes * MB // ranks // (545 + 217 * compiles)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for rank in range(ranks):
            write_log(folder / f"{rank}.jsonl", rank, ranks, rounds, compiles)
        runs = [time_report(folder, ranks * rounds * 960, ranks * 480) for _ in range(3)]
        size = sum(path.stat().st_size for path in folder.iterdir()) / MB
        return Figures(size, min(run[0] for run in runs), time_python(folder), max(run[1] for run in runs))


def at_most(what: str, value: float, limit: float) -> bool:
    print(f"{what:62} {value:9.3f}   target <= {limit:<6g} {'met' if value <= limit else 'MISSED'}")
    return value <= limit


def main() -> int:
    cases = {
        "one rank": measure(50, ranks=1, compiles=1),
        "one rank, ten times as long": measure(505, ranks=1, compiles=1),
        "one rank, mostly compiles": measure(50, ranks=1, compiles=20),
        "64 ranks": measure(100, ranks=64, compiles=1),
    }
    for name, case in cases.items():
        print(
            f"{name:28} {case.megabytes:4.0f} MB: report {case.ours:5.2f} s in {case.peak_megabytes:3.0f} MB, "
            f"json.loads {case.python:5.2f} s"
        )
    short, long, *_ = cases.values()
    growth = (long.ours / long.megabytes) / (short.ours / short.megabytes)
    met = [at_most(f"report over json.loads, {name}", case.ours / case.python, 1) for name, case in cases.items()]
    met.append(at_most("time per byte, the long log over the short", growth, 1.5))
    met.append(at_most("peak memory in MB, the most of all", max(c.peak_megabytes for c in cases.values()), 200))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
