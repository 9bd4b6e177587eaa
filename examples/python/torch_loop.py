"""A plain PyTorch loop with torch.compile, an evaluation and a save in each epoch.

usage: torch_loop.py [BACKEND]
"""

import sys

import steptare
import torch
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
rows = torch.randn(1280, 32)
labels = (rows.sum(1) > 0).long()
loader = DataLoader(TensorDataset(rows[:1024], labels[:1024]), batch_size=64, shuffle=True)
held_out = DataLoader(TensorDataset(rows[1024:], labels[1024:]), batch_size=64)
network = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.GELU(), torch.nn.Linear(64, 2))
optimiser = torch.optim.SGD(network.parameters(), lr=0.1)
model = torch.compile(network, backend=sys.argv[1] if len(sys.argv) > 1 else "inductor")


def train_step(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    optimiser.zero_grad()
    loss = torch.nn.functional.cross_entropy(model(x), y)
    loss.backward()
    optimiser.step()
    return loss


with steptare.Run("signs", serve="127.0.0.1:19464", log_dir="runs") as run:
    for x, y in run.loop("train", loader):
        loss = train_step(x, y)
        run.add(samples=len(x))
        run.record("loss", loss)
print(run.summary())

with steptare.Run("epochs") as run, run.phase("train"):
    for epoch in range(3):
        start = run.snapshot()
        for x, y in run.loop("train", loader):
            train_step(x, y)
            run.add(samples=len(x))
        with torch.no_grad():
            for x, _ in run.loop("eval", held_out):
                model(x)
                run.add(samples=len(x))
        with run.time("checkpoint"):
            torch.save(network.state_dict(), "runs/network.pt")
        print(epoch, run.summary(since=start)["train_samples_per_second"])
