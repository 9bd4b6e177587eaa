"""Real torch jobs, each with one cause of slowness that can be switched on. Off is what its advice says to do."""

import contextlib
import gc
import os
import subprocess
import sys
import time
from collections.abc import Collection, Iterator

import steptare
import torch
import torch.distributed as dist
from torch import nn


class Rows(torch.utils.data.Dataset):
    def __init__(self, count: int, delay: float) -> None:
        self.count, self.delay, self.rows = count, delay, torch.randn(64, 256)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> torch.Tensor:
        if self.delay:
            time.sleep(self.delay)
        return self.rows


def mlp(width: int = 512, depth: int = 3) -> nn.Module:
    return nn.Sequential(nn.Linear(256, width), *(nn.Linear(width, width) for _ in range(depth)), nn.Linear(width, 1))


@contextlib.contextmanager
def neighbour(present: bool) -> Iterator[None]:
    """Another job on the same core."""
    with subprocess.Popen([sys.executable, "-c", "while True: pass" if present else ""]) as other:
        try:
            yield
        finally:
            other.kill()


def train(case: Collection[str], on: bool, folder: str, steps: int = 400) -> None:
    """`case` shapes the job, and `on` plants its causes."""

    def has(cause: str) -> bool:
        return on and cause in case

    model, rows = mlp(), slice(None)
    if "optimizer" in case:
        model, rows, steps = mlp(1024, 2), slice(0, 4), 200
    if "data_wait" in case:
        model, steps = mlp(1024, 3), 100
    if "recompiles" in case:
        model, steps = nn.Sequential(mlp(256, 12), *(nn.GELU() for _ in range(8))), 200
    if "compile" in case:
        model, steps = nn.Sequential(mlp(256, 60), *(nn.GELU() for _ in range(60))), 30
    if "communication" in case:
        model, steps = mlp(1024, 3), 120
    optimizer = (
        torch.optim.AdamW(model.parameters(), 1e-6, fused=not on)
        if "optimizer" in case
        else torch.optim.SGD(model.parameters(), 1e-6)
    )
    if dist.is_initialized():
        model = nn.parallel.DistributedDataParallel(model)
    call = torch.compile(model, backend="eager", dynamic=False) if has("compile") or "recompiles" in case else model
    workers = 2 * ("data_wait" in case and not on)
    loader = torch.utils.data.DataLoader(
        Rows(steps, 0.03 * ("data_wait" in case)), batch_size=None, num_workers=workers
    )
    garbage = [[] for _ in range(1_500_000 * ("gc" in case))]
    kept, state = [], torch.zeros(8_000_000 * ("checkpoint" in case))
    if "cpu_contention" in case:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    if "padding" in case:
        rows = slice(None) if on else slice(0, 512)
        loader, padded = [torch.randn(1024, 256)] * 60, 1024 if on else 512
    with neighbour(has("cpu_contention")), steptare.Run("job", log_dir=folder) as run:
        for step, batch in enumerate(run.loop("train", loader)):
            if has("warmup") and step == 0:
                kept.append(sorted(map(str, range(5_000_000)))[0])
            if has("recompiles"):
                rows = slice(0, 64 - step // 30)
            if has("lagging_rank") and dist.get_rank() == 1:
                time.sleep(0.012)
            if has("slowdown"):
                kept += range(3000)
                sum(kept)
            if has("memory_growth"):
                kept.append(torch.ones(250_000))
            alone = "communication" in case and not on and step % 60 != 59
            with model.no_sync() if alone else contextlib.nullcontext():
                call(batch[rows]).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            run.add(samples=64, **({"tokens": 512, "padded_tokens": padded} if "padding" in case else {}))
            if has("gc") and step % (steps // 10) == 0:
                gc.collect()
            if has("checkpoint") and step % 10 == 9:
                with run.time("checkpoint"):
                    torch.save(state, f"{folder}/state.pt")
            if has("eval") and step % 20 == 19:
                with torch.no_grad():
                    for _ in run.loop("eval", range(50)):
                        model(batch)
    del garbage


class Recurrent(nn.LSTM):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x)[0]


def convolutions(*more: nn.Module) -> nn.Module:
    return nn.Sequential(nn.Conv2d(3, 32, 3), *more, nn.ReLU(), nn.Conv2d(32, 32, 3))


def encoder() -> nn.Module:
    return nn.TransformerEncoderLayer(128, 4, 256, batch_first=True)


# The model, the shape of a batch, the optimiser, and what else the job does.
HEALTHY = {
    "an MLP with SGD": (mlp, (256, 256), torch.optim.SGD, ""),
    "an MLP with AdamW": (mlp, (512, 256), torch.optim.AdamW, ""),
    "convolutions": (convolutions, (16, 3, 32, 32), torch.optim.Adam, ""),
    "batch norm, with workers": (lambda: convolutions(nn.BatchNorm2d(32)), (16, 3, 32, 32), torch.optim.SGD, "workers"),
    "a transformer": (encoder, (8, 64, 128), torch.optim.AdamW, ""),
    "a transformer that evaluates": (encoder, (8, 64, 128), torch.optim.AdamW, "evaluates"),
    "an LSTM": (lambda: Recurrent(64, 128), (32, 32, 64), torch.optim.RMSprop, ""),
    "a tiny model": (lambda: nn.Linear(8, 1), (4, 8), torch.optim.Adam, ""),
    "accumulation and a save": (mlp, (128, 256), torch.optim.Adam, "accumulates saves"),
    "lengths that vary": (encoder, (8, 96, 128), torch.optim.Adam, "varies"),
}


def train_well(kind: str, folder: str) -> None:
    make, shape, update, habits = HEALTHY[kind]
    model, batch, group = make(), torch.randn(shape), 4 if "accumulates" in habits else 1
    optimizer = update(model.parameters(), 1e-5)
    loader = torch.utils.data.DataLoader([batch] * 100_000, batch_size=None, num_workers=int("workers" in habits))
    with steptare.Run("job", log_dir=folder) as run:
        end = time.monotonic() + 4
        for step, x in enumerate(run.loop("train", loader, group)):
            model(x[:, : 32 + step * 37 % 64] if "varies" in habits else x).square().mean().backward()
            if step % group == group - 1:
                optimizer.step()
                optimizer.zero_grad()
            run.add(samples=len(x))
            if "evaluates" in habits and step % 50 == 49:
                with torch.no_grad():
                    for _ in run.loop("eval", range(10)):
                        model(x)
            if "saves" in habits and step % 200 == 199:
                with run.time("checkpoint"):
                    torch.save(model.state_dict(), f"{folder}/state.pt")
            if time.monotonic() > end:
                break
