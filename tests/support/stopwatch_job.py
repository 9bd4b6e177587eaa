"""A training that prints what it did by its own stopwatch, as one line of JSON for each rank and training."""

import json
import os
import sys
import time

import torch


def train(steps=30, batch=8, pause=0.04, prepare=None):
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    loader = torch.utils.data.DataLoader(torch.randn(steps * batch, 4), batch)
    if prepare is not None:
        model, optimizer = prepare(model, optimizer)
    elif "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    began = time.perf_counter()
    for x in loader:
        model(x).sum().backward()
        time.sleep(pause)
        optimizer.step()
    truth = {"steps": steps, "samples": steps * batch, "seconds": time.perf_counter() - began}
    print(json.dumps(truth) + "\n", end="", flush=True)
    return truth


def truths(output):
    return [json.loads(line) for line in output.splitlines() if line.startswith('{"steps"')]


def agrees(summary, ranks):
    """Asserts exact steps and samples, and the stopwatch's rate to 2 %."""
    samples = sum(rank["samples"] for rank in ranks)
    assert (summary["train_steps"], summary["train_samples"]) == (ranks[0]["steps"], samples)
    ratios = [summary["train_samples_per_second"] * rank["seconds"] / samples for rank in ranks]
    print("net rate over the stopwatch's:", *ratios)
    assert min(ratios) < 1.02 and max(ratios) > 0.98


if __name__ == "__main__":
    if sys.argv[1:] == ["accelerate"]:
        import accelerate

        train(prepare=accelerate.Accelerator(cpu=True).prepare)
    else:
        for steps in sys.argv[1:] or [30]:
            train(int(steps))
