"""A sharding of your own: steptare bench MODEL --world-size 2 --sharding examples/bench/compressed.py:half_gradients"""

from steptare.bench.sharding import Placement, move
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook


def half_gradients(module: nn.Module, placement: Placement) -> nn.Module:
    replica = nn.parallel.DistributedDataParallel(move(module, placement.device))
    replica.register_comm_hook(None, fp16_compress_hook)
    return replica
