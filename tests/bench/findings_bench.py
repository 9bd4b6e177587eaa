"""Plants each cause that a CPU can show in a real torch job, applies the advice, and compares gain and forecast.

Each job is a fresh process on one thread. A figure is the median of seven pairs of jobs, with the cause and without.
Arguments choose cases: causes, the pieces of lines_referee.py, `healthy` or `compare`.
"""

import ctypes
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import lines_referee
import planted
import targets
import torch
import torch._dynamo
import torch.distributed as dist
from steptare import set_log_level

CAUSES = [
    "data_wait",
    "compile",
    "recompiles",
    "warmup",
    "checkpoint",
    "eval",
    "optimizer",
    "gc",
    "padding",
    "cpu_contention",
    "slowdown",
]
OF_RANKS = ["communication", "lagging_rank"]
PAIRS = 7


def steptare(*words: str) -> Any:
    return json.loads(subprocess.run(["steptare", *words, "--json"], capture_output=True, check=True).stdout)


def execute(job: Callable[[], None], folder: str, ranks: int = 1) -> None:
    def rank_main(rank: int) -> None:
        torch.set_num_threads(1)
        # glibc gives memory back after each step or not, as the heap happens to lie, and that moves a job by a tenth.
        for option, value in ((-1, 1 << 30), (-3, 1 << 25)):
            ctypes.CDLL(None).mallopt(option, value)
        set_log_level("warning")
        if ranks > 1:
            os.environ.update(RANK=str(rank), WORLD_SIZE=str(ranks))
            dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=ranks)
        job()

    processes = [multiprocessing.get_context("fork").Process(target=rank_main, args=(rank,)) for rank in range(ranks)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
        if process.exitcode != 0:
            sys.exit("a job failed")


def measure(case: list[str], on: bool) -> tuple[float, list[dict[str, Any]]]:
    with tempfile.TemporaryDirectory() as folder:
        execute(lambda: planted.train(case, on, folder), folder, 2 if case[0] in OF_RANKS else 1)
        summary = steptare("report", folder)
        findings = steptare("explain", folder)["findings"]
        if on and not findings:
            compiled, warmup = (summary[f"train_{kind}_time"] for kind in ("jit_compilation", "warmup"))
            print(f"no finding, with {compiled:.3f} s of compiling and {warmup:.3f} s of warm-up")
        return summary["wall_time"] - summary["none_runtime"], findings


def check_cause(cause: str) -> None:
    forecasts, gains, first = [], [], []
    for _ in range(PAIRS):
        in_phases, findings = measure([cause], on=True)
        first.append(findings[0]["code"] if findings else "none")
        forecasts.append(next((each["speedup"] for each in findings if each["code"] == cause), 1))
        gains.append(in_phases / measure([cause], on=False)[0])
    targets.judge(
        f"{cause}: ranked first ({', '.join(set(first))})",
        f"{first.count(cause)} of {PAIRS}",
        "all",
        set(first) == {cause},
    )
    errors = [100 * (gain / forecast - 1) for gain, forecast in zip(gains, forecasts, strict=True)]
    what = f"  gain {statistics.median(gains):.2f} over forecast {statistics.median(forecasts):.2f}"
    targets.median_within(what, errors, 10)


def check_named(case: list[str]) -> None:
    codes = [each["code"] for each in measure(case, on=True)[1]]
    targets.judge(f"planted: {', '.join(case)}", ", ".join(codes), "the same", codes == case)


def check_healthy() -> None:
    for kind in planted.HEALTHY:
        with tempfile.TemporaryDirectory() as folder:
            execute(lambda: planted.train_well(kind, folder), folder)  # noqa: B023
            codes = [each["code"] for each in steptare("explain", folder)["findings"] if each["seconds"]]
        targets.judge(f"healthy: {kind}", ", ".join(codes) or "none", "none priced", not codes)


def check_compare() -> None:
    verdicts = []
    for _ in range(20):
        with tempfile.TemporaryDirectory() as folder:
            for side in [f"{folder}/base", f"{folder}/new"] * 3:
                execute(lambda: planted.train([], False, side, steps=120), folder)  # noqa: B023
            verdicts.append(steptare("compare", f"{folder}/base", f"{folder}/new")["verdict"])
    targets.at_most(
        "verdicts in 20 comparisons of identical code", sum(each in ("faster", "slower") for each in verdicts), 2
    )


if __name__ == "__main__":
    checks: dict[str, Callable[[], None]] = {
        cause: lambda cause=cause: check_cause(cause) for cause in CAUSES + OF_RANKS
    }
    checks |= {"two": lambda: check_named(["data_wait", "gc"]), "leak": lambda: check_named(["memory_growth"])}
    checks |= {piece: lambda piece=piece: lines_referee.check(piece) for piece in lines_referee.PIECES}
    checks |= {"healthy": check_healthy, "compare": check_compare}
    for name in sys.argv[1:] or checks:
        checks[name]()
    sys.exit(1 if targets.missed else 0)
