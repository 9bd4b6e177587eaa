"""Trains a small model, saves it every 10 steps without waiting for the disk, and resumes.

usage: resume.py CHECKPOINT STEPS
"""

import sys
from pathlib import Path

import steptare
import steptare.state
import torch


def main(path: Path, steps: int) -> None:
    torch.manual_seed(0)
    x, y = torch.randn(64, 16), torch.randn(64, 1)
    model = torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
    optimizer = torch.optim.AdamW(model.parameters())

    done = 0
    if path.exists():
        saved = steptare.state.load(path)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        done = saved["step"]

    with steptare.Run("resume", first_step=done) as run, steptare.state.Checkpointer(run) as checkpointer:
        for step in run.loop("train", range(done + 1, steps + 1)):
            loss = (model(x) - y).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            run.add(samples=len(x))
            if step % 10 == 0:
                checkpointer.save({"model": model, "optimizer": optimizer, "step": step}, path)
                print(f"step {step}: loss {loss.item()}")

    print(f"saves blocked for {run.summary().get('train_checkpoint_time', 0):.4f} s")


if __name__ == "__main__":
    if len(sys.argv) != 3 or not sys.argv[2].isdecimal():
        sys.exit(__doc__)
    main(Path(sys.argv[1]), int(sys.argv[2]))
