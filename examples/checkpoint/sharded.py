"""Saves a fully sharded model from all ranks, and loads it back.

usage: torchrun --standalone --nproc-per-node 2 sharded.py FOLDER
"""

import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from steptare.state import Checkpointer, Staging, sharded_cpu_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


def main(folder: str) -> None:
    dist.init_process_group("gloo")
    model = torch.nn.Linear(4, 5)
    fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))

    staging = Staging()
    shard = sharded_cpu_state_dict(model.state_dict(), staging=staging)["weight"]
    print(f"{len(shard.data)} rows at {shard.offsets} of {shard.global_shape}")

    with Checkpointer(format="distributed") as checkpointer:
        checkpointer.save({"model": model}, folder)
    dcp.load({"model": model}, checkpoint_id=folder)

    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
