"""`steptare serve` on 100,000 finished runs of 50 users, a year's worth. Half have one name, and each has findings."""

import json
import sys
import tempfile
import time
from pathlib import Path

import steptare
import targets
from serve_bench import Service

RUNS = 100_000


def one_log() -> tuple[dict[str, object], list[dict[str, object]]]:
    clock = steptare.ManualClock()
    with tempfile.TemporaryDirectory() as folder:
        with steptare.Run(clock=clock, log_dir=folder, watch=[], price_per_hour=2) as run:
            for step in run.loop("train", (clock.advance(0.5) or step for step in range(100))):
                with run.compiling():
                    clock.advance(0.5 if step else 60)
                for part in ("forward", "backward", "optimizer"):
                    with run.part(part):
                        clock.advance(0.25)
                run.add(samples=32, tokens=4096)
                run.record("loss", 1.5)
            for _ in run.loop("eval", range(10)):
                clock.advance(3)
                run.add(samples=32, tokens=4096)
        assert len(run.findings()) >= 3, run.findings()
        header, *records = map(json.loads, next(Path(folder).iterdir()).read_text().splitlines())
    return header, [record for record in records if record["type"] == "end"]


def main() -> None:
    header, records = one_log()
    with tempfile.TemporaryDirectory() as name:

        def write(number: int, start: int) -> None:
            run = "train" if number % 2 else f"experiment{number % 1000}"
            own = {"run": run, "user": f"user{number % 50}", "start_unix_ns": start, "pid": number, "host": "elsewhere"}
            lines = [header | own, *(record | {"unix_ns": start + record["wall_ns"]} for record in records)]
            Path(name, f"{run}.{number:08}T000000Z.rank0.jsonl").write_text(
                "".join(f"{json.dumps(x)}\n" for x in lines)
            )

        def wait_for(runs: int) -> float:
            began = time.perf_counter()
            while f"{runs:,} runs".encode() not in service.get(""):
                time.sleep(0.5)
            return time.perf_counter() - began

        for number in range(RUNS):
            write(number, time.time_ns() - (number + 10) * 300 * 10**9)
        service = Service(Path(name))
        try:
            print(f"All were read in {wait_for(RUNS):.0f} s.")
            write(RUNS + 1, time.time_ns() - 200 * 10**9)
            print(f"A new one showed after {wait_for(RUNS + 1):.0f} s.")
            for path in ("", "?sort=name", "?q=user7", "?view=hours&days=365", "api/hours?days=365"):
                targets.at_most(f"ms for /{path}", service.milliseconds(path), 300)
            targets.at_most("MB at most", service.peak_megabytes(), 500)
        finally:
            service.process.kill()


if __name__ == "__main__":
    main()
    sys.exit(1 if targets.missed else 0)
