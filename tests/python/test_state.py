"""The batched copy to the CPU, in one process."""

import collections
import gc
import random
import weakref

import pytest
import torch
from steptare.state import (
    Shard,
    Staging,
    _layout,
    assemble,
    local_shards,
    shard_replica_and_indices,
    sharded_cpu_state_dict,
)
from tensors import awkward_tensors, same_bits


@pytest.fixture(params=["through DLPack", "through Python"])
def staging(request, monkeypatch):
    if request.param == "through Python":
        monkeypatch.setattr(_layout._core, "survey", lambda *_: None)
    return Staging()


def test_this_torchs_tensors_can_be_looked_into():
    tensor = torch.ones(3)
    Staging().copy([tensor])
    assert _layout._core.survey([tensor], [0])[1] == [tensor.data_ptr()]


def test_any_type_and_stride_is_copied_bit_for_bit(staging):
    for seed in range(2):
        # Twice, since tensors of one shape take another route than single ones.
        state = awkward_tensors(seed) | {f"other {name}": value for name, value in awkward_tensors(9).items()}
        copy = sharded_cpu_state_dict(state, staging=staging)
        assert list(copy) == list(state)
        for name, tensor in state.items():
            assert type(copy[name]) is torch.Tensor and not copy[name].requires_grad, name
            assert same_bits(copy[name], tensor), name
            assert not tensor.numel() or copy[name].data_ptr() != tensor.data_ptr(), name
        assert copy["channels last"].is_contiguous(memory_format=torch.channels_last)
        del copy


def test_a_sparse_tensor_is_copied_too(staging):
    sparse = torch.eye(3).to_sparse()
    staging.copy([torch.eye(3)])
    (copy,) = staging.copy([sparse])
    sparse.mul_(2)
    assert torch.equal(copy.to_dense(), torch.eye(3))


def test_many_small_tensors_are_shared_out_over_threads(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    tensors = [torch.full((8000,), float(i), requires_grad=True) for i in range(600)]
    staging = Staging()
    for changed in (tensors[0], torch.ones(7999), tensors[599]):
        tensors[0] = changed
        assert all(map(torch.equal, staging.copy(tensors), tensors))


def test_autocast_does_not_make_a_staging_start_over(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    tensors, staging = [torch.full((8000,), i / 3) for i in range(600)], Staging()
    staging.copy(tensors)
    monkeypatch.setattr(staging, "release", pytest.fail)
    with torch.autocast("cpu"):
        assert all(map(torch.equal, staging.copy([tensor.clone() for tensor in tensors]), tensors))


def test_tied_weights_stay_tied_and_are_copied_once(staging):
    weight = torch.randn(8, 4)
    for _ in range(2):
        copies = staging.copy([weight, weight, weight.detach(), weight.add_(1).t()])
        assert {copy.data_ptr() for copy in copies} == {copies[0].data_ptr()}
        assert torch.equal(copies[3], weight.t())
        assert staging.bytes == weight.nbytes
        del copies


def test_a_staging_follows_whatever_changes_between_copies(staging):
    changes = [
        lambda tensors: tensors[0].clone(),
        lambda tensors: tensors[0],
        lambda tensors: tensors[0].detach(),
        lambda tensors: tensors[0].t(),
        lambda tensors: tensors[0].conj(),
        lambda tensors: tensors[0][:1],
        lambda tensors: tensors[0][:0],
        lambda tensors: torch.randn(2, 2),
        lambda tensors: torch.randn(2, 2, dtype=torch.complex64),
    ]
    choices = random.Random(1)
    tensors = [torch.randn(2, 2) for _ in range(3)]
    for _ in range(400):
        tensors[choices.randrange(3)] = choices.choice(changes)(tensors)
        copies = staging.copy(tensors)
        assert all(map(same_bits, copies, tensors))
        if tensors[1].is_set_to(tensors[0]) and tensors[0].numel() and not any(t.is_conj() for t in tensors):
            assert copies[1].data_ptr() == copies[0].data_ptr()
        del copies


@pytest.mark.parametrize(
    "hold",
    [lambda copy: copy, lambda copy: copy[3:5].detach(), torch.Tensor.numpy, torch.Tensor.untyped_storage],
    ids=["tensor", "view", "array", "storage"],
)
def test_memory_is_reused_only_once_nothing_holds_the_copy(hold):
    staging, weight = Staging(), torch.zeros(64, dtype=torch.uint8)
    held = hold(staging.copy([weight])[0])
    second = staging.copy([weight.fill_(1)])[0].data_ptr()
    assert staging.copy([weight.fill_(2)])[0].data_ptr() == second
    assert set(held.tolist()) == {0}
    assert staging.bytes == 128
    del held
    staging.copy([weight])
    assert staging.bytes == 64


def test_a_copy_outlives_its_staging_and_the_staging_keeps_no_source_alive():
    staging, weight = Staging(), torch.ones(100_000)
    (copy,) = staging.copy([weight])
    source = weakref.ref(weight)
    del weight
    assert source() is None
    del staging
    gc.collect()
    torch.zeros(100_000)
    assert copy.sum() == 100_000


def test_inference_mode_and_a_default_device_change_nothing(staging):
    weight = torch.ones(3)
    with torch.inference_mode(), torch.device("meta"):
        assert staging.copy([weight])[0].tolist() == [1, 1, 1]
    assert staging.copy([weight * 2])[0].tolist() == [2, 2, 2]


def test_a_model_and_its_optimiser_are_frozen_in_time():
    model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.5)

    def train():
        model(torch.randn(4, 3)).pow(3).sum().backward()
        optimizer.step()

    train()
    weight = model[0].weight.detach().clone()
    average = optimizer.state[model[0].weight]["exp_avg"].clone()
    copy = sharded_cpu_state_dict({"model": model, "optimizer": optimizer.state_dict()})
    train()
    optimizer.param_groups[0]["lr"] = 0.1
    assert not torch.equal(model[0].weight, weight)
    assert copy["model"]._metadata == model.state_dict()._metadata
    model.load_state_dict(copy["model"])
    optimizer.load_state_dict(copy["optimizer"])
    state = optimizer.state[model[0].weight]
    assert torch.equal(model[0].weight, weight) and torch.equal(state["exp_avg"], average)
    assert (state["step"], optimizer.param_groups[0]["lr"]) == (1, 0.5)


def test_containers_keep_their_types_and_other_values_are_copied():
    pair = collections.namedtuple("pair", "tensor name")
    state = {
        "list": [torch.ones(1), (torch.ones(1) * 2, None)],
        "pair": pair(torch.ones(1) * 3, "x"),
        "counter": collections.Counter({5: 1}),
        "seen": {1},
        7: {},
    }
    copy = sharded_cpu_state_dict(state)
    assert copy == state
    assert [type(value) for value in copy.values()] == [type(value) for value in state.values()]
    state["seen"].add(2)
    state["counter"][5] += 1
    state["list"][1][0].zero_()
    assert (copy["seen"], copy["counter"][5], copy["list"][1][0]) == ({1}, 1, 2)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match=r"state\['model'\]\[1\] has no data: it is on 'meta'"):
        sharded_cpu_state_dict({"model": [torch.ones(1), torch.empty(2, device="meta")]})
    with pytest.raises(ValueError, match="not initialised"):
        sharded_cpu_state_dict(torch.nn.LazyLinear(2))
    with pytest.raises(TypeError, match="not str"):
        local_shards({"weight": torch.ones(1)})
    with pytest.raises(ValueError, match="pinned_limit is -1"):
        Staging(pinned_limit=-1)


def test_a_plain_tensor_is_its_own_only_shard():
    weight = torch.ones(2, 3)
    assert shard_replica_and_indices([weight, weight[0, 0]]) == [(0, (slice(0, 2), slice(0, 3))), (0, ())]
    (shard,) = local_shards([weight])
    weight.zero_()
    assert (shard.data.sum(), shard.offsets, shard.global_shape, shard.replica) == (6, (0, 0), (2, 3), 0)


@pytest.mark.parametrize(("offset", "words"), [(0, "hold 2 of its 4"), (1, "overlap"), (3, "outside")])
def test_shards_that_do_not_tile_the_tensor_are_refused(offset, words):
    with pytest.raises(ValueError, match=words):
        assemble({"x": Shard(torch.ones(2), (start,), (4,))} for start in (0, offset))


def test_assembling_joins_the_layers_of_pipeline_stages():
    assert assemble([{"first": 1, "step": 3}, {"second": 2, "step": 3}]) == {"first": 1, "step": 3, "second": 2}


@pytest.mark.parametrize("limit", [0, 100 << 20, 8 << 30])
def test_pinned_slabs_waste_little_and_keep_to_the_limit(limit):
    view = _layout.contiguous(((16 << 20) + 64,))
    slabs = _layout.pack_pinned([_layout.Stack(torch.uint8, view, [i]) for i in range(150)], limit)
    pinned = [slab.size for slab in slabs if slab.kind == "pinned"]
    assert sorted(position for slab in slabs for position in slab.positions) == list(range(150))
    assert all(size.bit_count() == 1 for size in pinned)
    assert min(limit / 2, 150 << 24) <= sum(pinned) <= min(limit, 1.1 * (150 << 24))
