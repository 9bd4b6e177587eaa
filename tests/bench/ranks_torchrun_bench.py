"""The job's net rate under torchrun, with gloo and DDP, against a stopwatch.

Only rank 1 compiles again. The stopwatch knows in which steps, and times the others on rank 0.
"""

import os
import socket
import subprocess
import sys
import time

STEPS = 300
BATCH_SIZE = 32
NEW_LENGTH_AT = (0, 50, 100, 150, 200, 250)


def worker():
    import steptare
    import torch
    import torch.distributed as dist
    from torch import nn

    dist.init_process_group("gloo")
    layers = nn.Sequential(*(layer for _ in range(4) for layer in (nn.Linear(384, 384), nn.GELU())))
    layers.compile(backend="aot_eager", dynamic=False)
    model = nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    # Rank 1's sequences get shorter, so that rank 0 sets the pace throughout.
    lengths = [32 - dist.get_rank() * sum(step >= at for at in NEW_LENGTH_AT) for step in range(STEPS)]

    with steptare.Run("bench", merge_ranks=True) as run:
        ends = [time.perf_counter()]
        for length in run.loop("train", lengths):
            batch = torch.randn(BATCH_SIZE, length, 384)
            optimizer.zero_grad()
            nn.functional.mse_loss(model(batch), batch).backward()
            optimizer.step()
            run.add(samples=len(batch))
            ends.append(time.perf_counter())
    own_rates = torch.tensor(run.summary()["train_samples_per_second"])
    dist.all_reduce(own_rates)
    dist.destroy_process_group()
    if (job := run.world_summary()) is None:
        return 0

    plain = [ends[step + 1] - ends[step] for step in range(STEPS) if step not in NEW_LENGTH_AT]
    stopwatch = 2 * BATCH_SIZE * len(plain) / sum(plain)
    print(f"{'the gross rate / the stopwatch':62} {job['train_gross_samples_per_second'] / stopwatch:9.3f}")
    print(f"{'the sum of the net rates of the ranks / the stopwatch':62} {own_rates.item() / stopwatch:9.3f}")
    ratio = job["train_samples_per_second"] / stopwatch
    met = abs(ratio - 1) <= 0.05
    print(
        f"{'the net rate of the job / the stopwatch':62} {ratio:9.3f}   target 0.95 to 1.05", "met" if met else "MISSED"
    )
    return 0 if met else 1


def launch():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    variables = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "STEPTARE_LOG_LEVEL": "warning"}
    return subprocess.run([*torchrun, f"--master-port={port}", __file__], env=os.environ | variables).returncode


if __name__ == "__main__":
    sys.exit(worker() if "TORCHELASTIC_RUN_ID" in os.environ else launch())
