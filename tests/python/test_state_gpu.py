"""The batched copy from an accelerator."""

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from steptare.state import Checkpointer, Staging, assemble, sharded_cpu_state_dict
from tensors import awkward_tensors, same_bits

pytestmark = pytest.mark.skipif(not torch.accelerator.is_available(), reason="needs an accelerator")
MIB = 1 << 20


@pytest.fixture
def device():
    return torch.accelerator.current_accelerator()


def keep_busy(device):
    square = torch.ones(4096, 4096, device=device)
    for _ in range(50):
        square @ square


@pytest.mark.parametrize("limit", [0, 4096, 8 << 30])
def test_any_type_and_stride_is_copied_bit_for_bit(device, limit):
    staging = Staging(pinned_limit=limit)
    for seed in range(2):
        state = awkward_tensors(seed, device) | {"on the host": torch.randn(3)}
        copy = sharded_cpu_state_dict(state, staging=staging)
        assert [name for name in state if not (copy[name].is_cpu and same_bits(copy[name], state[name]))] == []
        assert staging.pinned_bytes <= limit
        del copy


def test_all_copies_start_before_the_one_wait_and_are_complete_after_it(device, monkeypatch):
    tensors = [torch.zeros(MIB, device=device) for _ in range(40)]
    staging, busy_at_wait, wait = Staging(), [], torch.accelerator.synchronize
    staging.copy(tensors)
    keep_busy(device)
    for tensor in tensors:
        tensor.fill_(7)
    filled = torch.Event(device)
    filled.record()
    monkeypatch.setattr(torch.accelerator, "synchronize", lambda d: (busy_at_wait.append(not filled.query()), wait(d)))
    copies = staging.copy(tensors)
    assert copies[-1][-1] == 7
    assert all(copy.eq(7).all() and copy.is_pinned() for copy in copies)
    assert busy_at_wait == [True]


def test_pinned_memory_is_reused_and_capped_even_while_copies_are_held(device):
    tensors = [torch.zeros(4 * MIB, dtype=torch.uint8, device=device) for _ in range(8)]
    staging = Staging(pinned_limit=16 * MIB)
    addresses = [copy.data_ptr() for copy in staging.copy(tensors)]
    held = staging.copy(tensors)
    assert [copy.data_ptr() for copy in held] == addresses
    assert sum(copy.is_pinned() for copy in held) == 4
    later = staging.copy([tensor.fill_(1) for tensor in tensors])
    assert all(copy.eq(0).all() for copy in held) and all(copy.eq(1).all() for copy in later)
    assert (staging.pinned_bytes, staging.bytes) == (16 * MIB, 64 * MIB)


def test_tied_weights_are_copied_once(device):
    weight, staging = torch.randn(512, 512, device=device), Staging()
    first, second = staging.copy([weight, weight.t()])
    assert first.data_ptr() == second.data_ptr() and same_bits(second, weight.t())
    assert staging.bytes == weight.nbytes


def test_a_checkpoint_holds_the_state_of_its_moment(device, tmp_path):
    weight = torch.zeros(16 * MIB, device=device)
    with Checkpointer() as checkpointer:
        for step in (1, 2):
            keep_busy(device)
            checkpointer.save({"weight": weight.fill_(step)}, tmp_path / f"{step}.pt")
            weight.fill_(-1)
    assert all(torch.load(tmp_path / f"{step}.pt")["weight"].eq(step).all() for step in (1, 2))


def test_a_dtensor_on_the_device_is_saved_in_the_distributed_format(device, tmp_path, monkeypatch):
    from torch.distributed import tensor as dt

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    dist.init_process_group(dist.get_default_backend_for_device(device), f"file://{tmp_path}/store", None, 1, 0)
    try:
        table = torch.randn(5, 3, device=device)
        state = {"table": dt.distribute_tensor(table.clone(), dt.init_device_mesh(device.type, (1,)), [dt.Shard(0)])}
        assert same_bits(assemble([sharded_cpu_state_dict(state)])["table"], table)
        with Checkpointer(format="distributed") as checkpointer:
            checkpointer.save(state, tmp_path / "state")
            state["table"].zero_()
        dcp.load(state, checkpoint_id=tmp_path / "state")
        assert same_bits(state["table"].to_local(), table)
    finally:
        dist.destroy_process_group()
