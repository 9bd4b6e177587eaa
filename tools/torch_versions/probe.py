"""Prints a detector's quality, and how many compiles it books for a function that surely compiles.

usage: probe.py torch_compile|torchscript
"""

import sys

import steptare
import torch


def square(x: torch.Tensor) -> torch.Tensor:
    return x * x + 1


if __name__ == "__main__":
    detector = sys.argv[1]
    with steptare.Run("probe", watch=[detector]) as run:
        step = torch.compile(square, backend="aot_eager") if detector == "torch_compile" else torch.jit.script(square)
        for batch in run.loop("train", torch.ones(5, 4)):
            step(batch)
        print(run.snapshot().detectors[detector], int(run.summary()["train_compiles"]))
