"""Data-parallel training in which only rank 1 compiles again, and rank 0 gives the figures of the whole job.

torchrun --nproc-per-node 2 examples/ranks/ddp.py
"""

import steptare
import torch
import torch.distributed as dist
from torch import nn

STEPS = 60
BATCH_SIZE = 32


def main() -> None:
    dist.init_process_group("gloo")
    layers = nn.Sequential(nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 256))
    layers.compile(backend="aot_eager", dynamic=False)
    model = nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    # Halfway, rank 1 meets a sequence length that it has not seen.
    lengths = [17 if dist.get_rank() == 1 and step >= STEPS // 2 else 16 for step in range(STEPS)]
    loader = (torch.randn(BATCH_SIZE, length, 256) for length in lengths)

    with steptare.Run("ddp", merge_ranks=True) as run:
        for batch in run.loop("train", loader):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(batch), batch).backward()
            optimizer.step()
            run.add(samples=len(batch))
    if dist.get_rank() == 0:
        print(run.world_summary())
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
