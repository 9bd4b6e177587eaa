"""`steptare serve` on 1,000 finished runs and 100 live ones of 8 ranks, on a tenth of that, and on a run of 30 days.

The logs are those of one real step, multiplied. Each live rank appends a snapshot every 3 s, as a job does.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from pathlib import Path
from typing import Any

import steptare
import targets

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def one_tick() -> tuple[dict[str, Any], dict[str, Any]]:
    """The header and the end of a run of 3 s."""
    clock = steptare.ManualClock()
    with tempfile.TemporaryDirectory() as folder:
        with steptare.Run(clock=clock, log_dir=folder, watch=[]) as run:
            for _ in run.loop("train", (clock.advance(0.0625) for _ in range(12))):
                for part in ("forward", "backward", "optimizer"):
                    with run.part(part):
                        clock.advance(0.0625)
                run.add(samples=32, tokens=4096)
                run.record("loss", 1.5)
        records = [json.loads(line) for line in next(Path(folder).iterdir()).read_text().splitlines()]
    return records[0], records[-1]


HEADER, TICK = one_tick()


def times(value: Any, count: int) -> Any:
    if isinstance(value, dict):
        return {
            key: times(each, count)
            for key, each in value.items()
            if key not in ("slowest", "trend", "setup", "outcome")
        }
    if isinstance(value, list):
        return [times(each, count) for each in value]
    return value * count if type(value) is int else value


class Log:
    def __init__(self, folder: Path, name: str, rank: int, ranks: int, ago: float) -> None:
        self.path, self.ticks = folder / f"{name}.20260101T000000Z.rank{rank}.jsonl", 0
        self.start = time.time_ns() - int(ago * 1e9)
        place = {"run": name, "rank": rank, "replica": rank, "world_size": ranks, "host": "elsewhere"}
        self.path.write_text(json.dumps(HEADER | place | {"start_unix_ns": self.start}) + "\n")

    def append(self, count: int = 1, end: bool = False, stride: int = 1) -> "Log":
        with self.path.open("a") as file:
            for left in reversed(range(count)):
                self.ticks += stride
                more = {
                    "type": "end" if end and not left else "snapshot",
                    "unix_ns": self.start + self.ticks * 3 * 10**9,
                }
                more |= {
                    "memory": {"process": 2e9, "limit": 6e10, "available": 4e10},
                    "cpu_ns": {"running": self.ticks * 10**9},
                }
                file.write(json.dumps(times(TICK, self.ticks) | more, separators=(",", ":")) + "\n")
        return self


class Service:
    def __init__(self, folder: Path) -> None:
        self.process = subprocess.Popen(["steptare", "serve", folder, "--listen=0"], stderr=subprocess.PIPE, text=True)
        self.url = self.process.stderr.readline().split()[-1]

    def get(self, path: str) -> bytes:
        with DIRECT.open(self.url + path) as reply:
            return reply.read()

    def milliseconds(self, path: str) -> float:
        def once() -> float:
            time.sleep(0.3)
            start = time.perf_counter()
            self.get(path)
            return 1e3 * (time.perf_counter() - start)

        return statistics.median(once() for _ in range(9))

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    def peak_megabytes(self) -> float:
        return int(Path(f"/proc/{self.process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1e3


def measure(finished: int, live: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        folder, done = Path(name), threading.Event()
        for number in range(finished):
            Log(folder, f"old{number}", 0, 1, 86400).append(20, end=True)
        logs = [
            Log(folder, f"live{number}", rank, 8, 1800).append(60, stride=10)
            for number in range(live)
            for rank in range(8)
        ]

        def write() -> None:
            while not done.is_set():
                for log in logs:
                    if (due := (time.time_ns() - log.start) // (3 * 10**9) - log.ticks) > 0:
                        log.append(stride=due)
                done.wait(0.25)

        writer = threading.Thread(target=write)
        writer.start()
        time.sleep(1)
        service = Service(folder)
        try:
            states: list[str] = []
            while states.count("running") < live or len(states) < finished + live:
                time.sleep(1)
                states = [run["state"] for run in json.loads(service.get("api/runs"))]
            figures = {f"ms for /{path}": service.milliseconds(path) for path in ("", "api/runs", "metrics")}
            delays = []
            for _ in range(5):
                before = logs[7].ticks
                while logs[7].ticks == before:
                    time.sleep(0.01)
                start, step = time.perf_counter(), 12 * logs[7].ticks
                while (
                    next(run for run in json.loads(service.get("api/runs")) if run["name"] == "live0")["global_step"]
                    < step
                ):
                    time.sleep(0.2)
                delays.append(time.perf_counter() - start)
            spent = service.cpu_seconds()
            for _ in range(2):
                service.get("metrics")
                time.sleep(15)
            cores = (service.cpu_seconds() - spent) / 30
            return figures | {
                "s until a snapshot shows": max(delays),
                "cores, scraped every 15 s": cores,
                "MB": service.peak_megabytes(),
            }
        finally:
            done.set()
            writer.join()
            service.process.kill()


def measure_long_run() -> float:
    with tempfile.TemporaryDirectory() as name:
        Log(Path(name), "long", 0, 1, 31 * 86400).append(288_000, end=True, stride=3)
        service = Service(Path(name))
        try:
            while not json.loads(service.get("api/runs")):
                time.sleep(0.5)
            return service.milliseconds("?run=long")
        finally:
            service.process.kill()


if __name__ == "__main__":
    small, large = measure(100, 10), measure(1000, 100)
    for (what, value), most in zip(large.items(), (200, 200, 200, 5, 0.1, 300), strict=True):
        targets.at_most(what, value, most)
        targets.at_most("  over that of a tenth of the runs", value / small[what], 10)
    targets.at_most("ms to open a run of 30 days", measure_long_run(), 1000)
    sys.exit(1 if targets.missed else 0)
