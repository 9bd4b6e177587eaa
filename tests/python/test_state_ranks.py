"""Shards of real ranks. The file is also the program that each rank runs."""

import contextlib
import datetime
import os
import resource
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from steptare.state import (
    Checkpointer,
    CheckpointError,
    Shard,
    assemble,
    load,
    local_shards,
    shard_replica_and_indices,
    sharded_cpu_state_dict,
)

TABLE = torch.arange(15.0).view(5, 3)
WHOLE = {"rows": TABLE, "tied": TABLE, "columns": TABLE, "short": TABLE[:1], "replicated": TABLE, "plain": TABLE}


def error_of(work):
    try:
        work()
    except (ValueError, CheckpointError) as error:
        return str(error)
    return ""


def rank_main(rank, folder):
    from torch.distributed import tensor as dt
    from torch.distributed.fsdp import fully_shard

    timeout = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{folder}/store", timeout, world_size=2, rank=rank)
    mesh = dt.init_device_mesh("cpu", (2,))
    rows = dt.distribute_tensor(TABLE.clone(), mesh, [dt.Shard(0)])
    tensors = {
        "rows": rows,
        "tied": rows.detach(),
        "columns": dt.distribute_tensor(TABLE.clone(), mesh, [dt.Shard(1)]),
        "short": dt.distribute_tensor(TABLE[:1].clone(), mesh, [dt.Shard(0)]),
        "replicated": dt.distribute_tensor(TABLE.clone(), mesh, [dt.Replicate()]),
        "plain": TABLE.clone(),
    }
    torch.manual_seed(0)
    model = fully_shard(torch.nn.Sequential(torch.nn.Linear(4, 5), torch.nn.Linear(5, 1)), mesh=mesh)
    optimizer = torch.optim.Adam(model.parameters())

    def train():
        model(torch.ones(2, 4) + rank).sum().backward()
        optimizer.step()

    train()
    state = {"tensors": tensors, "model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": 1}
    grid = dt.init_device_mesh("cpu", (2, 1))
    seen = {
        "places": shard_replica_and_indices(tensors.values()),
        "shards": local_shards(tensors.values()),
        "grid": local_shards([dt.distribute_tensor(TABLE, grid, [dt.Replicate(), dt.Shard(1)])]),
        "outside": local_shards([dt.distribute_tensor(TABLE, dt.DeviceMesh("cpu", [0]), [dt.Shard(0)])]),
        "copy": sharded_cpu_state_dict(state),
        "model": {name: value.full_tensor() for name, value in state["model"].items()},
        "average": state["optimizer"]["state"][0]["exp_avg"].full_tensor(),
        "partial": error_of(lambda: local_shards([dt.DTensor.from_local(TABLE, mesh, [dt.Partial()])])),
    }
    with Checkpointer() as files, Checkpointer(format="distributed") as together:
        files.save(state, folder / f"rank{rank}.pt")
        together.save(state, folder / "state")
        for _ in range(5):
            train()  # Its collectives run beside the writers'.
        together.wait()
        files.wait()
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        if rank == 1:
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
        together.save(state | {"step": 2}, folder / "state")
        seen["full disk"] = error_of(together.wait)
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        together.save(state, folder / "rank0.pt")
        seen["not a folder"] = error_of(together.wait)
    resumed = {"model": model.state_dict()}
    dcp.load(resumed, checkpoint_id=folder / "state")
    seen["resumed"] = {name: value.full_tensor() for name, value in model.state_dict().items()}
    torch.save(seen, folder / f"seen{rank}.pt")
    dist.barrier()
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    from servers import running

    folder = tmp_path_factory.mktemp("ranks")
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    with contextlib.ExitStack() as stack:
        ranks = [stack.enter_context(running([sys.executable, __file__, i, folder], env=environment)) for i in (0, 1)]
        assert [rank.wait(180) for rank in ranks] == [0, 0]
    return folder


@pytest.fixture(scope="module")
def seen(folder):
    return [torch.load(folder / f"seen{rank}.pt", weights_only=False) for rank in (0, 1)]


def test_each_shard_knows_its_place_and_one_is_empty(seen):
    def places(shards):
        return [(shard.offsets, tuple(shard.data.shape), shard.replica) for shard in shards]

    assert places(seen[1]["shards"]) == [
        ((3, 0), (2, 3), 0),
        ((3, 0), (2, 3), 0),
        ((0, 2), (5, 1), 0),
        ((1, 0), (0, 3), 0),
        ((0, 0), (5, 3), 1),
        ((0, 0), (5, 3), 0),
    ]
    assert places(seen[1]["grid"]) == [((0, 0), (5, 3), 1)]
    assert places(seen[1]["outside"]) == [((0, 0), (0, 0), 0)]
    for rank in seen:
        for whole, (replica, indices), shard in zip(WHOLE.values(), rank["places"], rank["shards"], strict=True):
            assert torch.equal(whole[indices], shard.data)
            assert (shard.global_shape, shard.replica) == (whole.shape, replica)


def test_a_dtensor_comes_back_as_a_shard_and_a_plain_tensor_as_itself(seen):
    copy = seen[1]["copy"]
    assert type(copy["tensors"]["plain"]) is type(copy["optimizer"]["state"][0]["step"]) is torch.Tensor
    assert type(copy["tensors"]["rows"]) is type(copy["optimizer"]["state"][0]["exp_avg"]) is Shard


@pytest.mark.parametrize("source", ["copies", "files"])
def test_two_ranks_shards_are_reassembled(folder, seen, source):
    whole = assemble(seen[i]["copy"] if source == "copies" else load(folder / f"rank{i}.pt") for i in (0, 1))
    torch.testing.assert_close(whole["tensors"], WHOLE, rtol=0, atol=0)
    torch.testing.assert_close(whole["model"], seen[0]["model"], rtol=0, atol=0)
    assert torch.equal(whole["optimizer"]["state"][0]["exp_avg"], seen[0]["average"])
    assert whole["tensors"]["tied"] is whole["tensors"]["rows"]


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_torch_loads_the_distributed_format_on_two_ranks_or_on_one(folder, seen):
    torch.testing.assert_close(seen[1]["resumed"], seen[0]["model"], rtol=0, atol=0)
    state = {"tensors": {name: torch.zeros_like(whole) for name, whole in WHOLE.items()}, "step": 0}
    dcp.load(state, checkpoint_id=folder / "state")
    torch.testing.assert_close(state, {"tensors": WHOLE, "step": 1}, rtol=0, atol=0)


def test_one_ranks_full_disk_reaches_every_rank(folder, seen):
    for rank in seen:
        assert "rank 1: [Errno 27] File too large" in rank["full disk"]
    assert len(list((folder / "state").glob("save-*"))) == 1


def test_a_path_that_the_first_rank_refuses_reaches_every_rank(seen):
    for rank in seen:
        assert "it is a file; name a folder" in rank["not a folder"]


def test_a_pending_sum_is_refused(seen):
    assert "pending sum" in seen[0]["partial"]


if __name__ == "__main__":
    rank_main(int(sys.argv[1]), Path(sys.argv[2]))
