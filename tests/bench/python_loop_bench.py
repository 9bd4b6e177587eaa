"""The cost of one iteration of run.loop with run.add(samples=n), beside tqdm's and Lightning's.

The run has its default options: detectors and the fence are on. Each round times every case in turn, on the thread's
processor time, and a ratio is the median of the rounds' ratios. The bare `for` is included in every figure.
"""

import io
import statistics
import sys
import time
from collections.abc import Callable

import numpy
import steptare
import torch
from lightning.fabric.utilities.throughput import Throughput
from tqdm import tqdm

ROUNDS = 31
ITERATIONS = 100_000
OURS = "run.loop + run.add, Python int"
NUMPY = "run.loop + run.add, NumPy int"
TENSOR = "run.loop + run.add, CPU tensor"
TARGETS = ((OURS, "tqdm", 1), (OURS, "Throughput.update", 1 / 6), (NUMPY, OURS, 2), (TENSOR, OURS, 3.6))


def bare(count: int) -> None:
    for _ in range(count):
        pass


def with_tqdm(count: int) -> None:
    for _ in tqdm(range(count), file=io.StringIO()):
        pass


def with_lightning(count: int) -> None:
    throughput = Throughput()
    for step in range(1, count + 1):
        throughput.update(time=step, batches=step, samples=32 * step)


def with_steptare(run: steptare.Run, n: object) -> Callable[[int], None]:
    def loop(count: int) -> None:
        for _ in run.loop("train", range(count)):
            run.add(samples=n)

    return loop


def nanoseconds(case: Callable[[int], None], count: int) -> float:
    start = time.thread_time_ns()
    case(count)
    return (time.thread_time_ns() - start) / count


def main() -> int:
    with steptare.Run("cost") as run:
        cases = {
            "bare for": (bare, ITERATIONS),
            "tqdm": (with_tqdm, ITERATIONS),
            OURS: (with_steptare(run, 32), ITERATIONS),
            "Throughput.update": (with_lightning, ITERATIONS // 10),
            NUMPY: (with_steptare(run, numpy.int64(32)), ITERATIONS // 10),
            TENSOR: (with_steptare(run, torch.tensor(32)), ITERATIONS // 10),
        }
        rounds = [{name: nanoseconds(*case) for name, case in cases.items()} for _ in range(ROUNDS)]
    steps = ROUNDS * sum(count for name, (_, count) in cases.items() if name.startswith("run."))
    if (run.summary()["train_steps"], run.summary()["train_samples"]) != (steps, 32 * steps):
        sys.exit("the run did not count what was timed")
    for name in cases:
        print(f"{name:32} {statistics.median(each[name] for each in rounds):7.1f} ns")
    met = True
    for case, peer, target in TARGETS:
        ratio = statistics.median(each[case] / each[peer] for each in rounds)
        print(
            f"{case:32} over {peer:32} {ratio:7.3f}    at most {target:.3f}: {'met' if ratio <= target else 'MISSED'}"
        )
        met &= ratio <= target
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
