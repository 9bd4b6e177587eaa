"""The part of a tensor that one rank holds: where it lies, and how the parts join."""

import copy
import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch


@dataclass(frozen=True, eq=False)
class Shard:
    """A rank's part of a tensor, which may be empty. `replica` counts the ranks that hold this same part."""

    data: torch.Tensor
    offsets: tuple[int, ...]
    global_shape: tuple[int, ...]
    replica: int = 0


class ReplicaAndIndices(NamedTuple):
    """`whole[indices]` is the rank's part."""

    replica: int
    indices: tuple[slice, ...]


def is_dtensor(value: object) -> bool:
    # Importing DTensor takes most of a second, and whoever has one has done it.
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(value, module.DTensor)


def _locate(tensor: Any) -> ReplicaAndIndices:
    mesh, placements = tensor.device_mesh, tensor.placements
    if any(placement.is_partial() for placement in placements):
        raise ValueError(f"a DTensor placed as {placements} is a pending sum; redistribute it to Replicate or Shard")
    coordinate = mesh.get_coordinate()
    if coordinate is None:
        return ReplicaAndIndices(0, (slice(0, 0),) * max(tensor.dim(), 1))
    replica = 0
    for axis, placement in enumerate(placements):
        if placement.is_replicate():
            replica = replica * mesh.size(axis) + coordinate[axis]
        elif (factor := getattr(placement, "split_factor", 1)) != 1:
            # Strided sharding is one block only when later axes make the same split, as FSDP over TP does.
            later = range(axis + 1, len(placements))
            if factor != math.prod(mesh.size(i) for i in later if getattr(placements[i], "dim", None) == placement.dim):
                raise ValueError(f"a DTensor placed as {placements} holds several blocks; redistribute it to Shard")
    (chunk,) = tensor.__create_chunk_list__()
    indices = tuple(slice(start, start + size) for start, size in zip(chunk.offsets, chunk.sizes, strict=True))
    return ReplicaAndIndices(replica, indices)


class Locator:
    """Describes tensors, working out each distinct placement once."""

    def __init__(self) -> None:
        self._known: dict[object, ReplicaAndIndices] = {}

    def locate(self, tensor: Any) -> ReplicaAndIndices:
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"expected a tensor or a DTensor, not {type(tensor).__name__}")
        if not is_dtensor(tensor):
            return ReplicaAndIndices(0, tuple(slice(0, size) for size in tensor.shape))
        distributed: Any = tensor
        key = (distributed.device_mesh, distributed.placements, tensor.shape)
        if key not in self._known:
            self._known[key] = _locate(tensor)
        return self._known[key]

    def shard(self, tensor: Any) -> Shard:
        """The shard with its data still on the device."""
        replica, indices = self.locate(tensor)
        data = tensor
        if is_dtensor(tensor):
            with torch.no_grad():
                data = tensor.to_local()
            sizes = tuple(index.stop - index.start for index in indices)
            if data.shape != sizes:
                if data.numel() or math.prod(sizes):
                    raise ValueError(
                        f"a DTensor's local shape is {tuple(data.shape)}, but its placements give this rank {sizes} "
                        f"of {tuple(tensor.shape)}; for uneven shards, pass shape and stride to DTensor.from_local"
                    )
                data = data.reshape(sizes)
        return Shard(data, tuple(index.start for index in indices), tuple(tensor.shape), replica)


def shard_replica_and_indices(tensors: Iterable[torch.Tensor]) -> list[ReplicaAndIndices]:
    """Where this rank's part of each tensor lies. Copies nothing. A plain tensor is its own only shard."""
    return list(map(Locator().locate, tensors))


def _join(name: str, shards: Sequence[Shard]) -> torch.Tensor:
    shape, dtype = shards[0].global_shape, shards[0].data.dtype
    if any(shard.global_shape != shape or shard.data.dtype != dtype for shard in shards):
        raise ValueError(f"the shards of {name} differ in global shape or type")
    whole = torch.empty(shape, dtype=dtype, device="cpu")
    placed: list[list[tuple[int, int]]] = []
    covered = 0
    for shard in shards:
        if not shard.data.numel():
            continue
        box = [(start, start + size) for start, size in zip(shard.offsets, shard.data.shape, strict=False)]
        if box in placed:
            continue
        part = whole[tuple(slice(*edges) for edges in box)]
        if len(shard.offsets) != len(shape) or part.shape != shard.data.shape or min(shard.offsets, default=0) < 0:
            raise ValueError(f"a shard of {name} lies outside the shape {shape}")
        if any(all(a < d and c < b for (a, b), (c, d) in zip(box, other, strict=True)) for other in placed):
            raise ValueError(f"the shards of {name} overlap; they come from different meshes")
        part.copy_(shard.data.detach())
        placed.append(box)
        covered += part.numel()
    if covered != whole.numel():
        raise ValueError(
            f"the shards of {name} hold {covered} of its {whole.numel()} elements; pass the state of every rank"
        )
    return whole


def assemble(states: Iterable[Any]) -> Any:
    """Joins the states of all ranks: shards become whole tensors, and all else is the first state's.

    Raises ValueError unless the shards cover each tensor exactly.
    """
    joined: dict[object, torch.Tensor] = {}

    def merge(name: str, values: list[Any]) -> Any:
        first = values[0]
        if not isinstance(first, Shard | dict | list | tuple):
            return first
        if any(type(value) is not type(first) for value in values):
            raise ValueError(f"{name} is not a {type(first).__name__} on every rank")
        if isinstance(first, Shard):
            # Tied shards give tied tensors.
            key = tuple(
                (s.data.data_ptr(), s.data.shape, s.data.stride(), s.data.dtype, s.offsets, s.global_shape)
                for s in values
            )
            if key not in joined:
                joined[key] = _join(name, values)
            return joined[key]
        if isinstance(first, dict):
            # Pipeline stages hold different layers, so a key need not be on every rank.
            whole = copy.copy(first)
            for entry in dict.fromkeys(entry for value in values for entry in value):
                whole[entry] = merge(f"{name}[{entry!r}]", [value[entry] for value in values if entry in value])
            return whole
        items = [merge(f"{name}[{i}]", [value[i] for value in values if i < len(value)]) for i in range(len(first))]
        return getattr(type(first), "_make", type(first))(items)

    ranks = list(states)
    if not ranks:
        raise ValueError("there is no state to assemble; pass that of every rank")
    return merge("state", ranks)
