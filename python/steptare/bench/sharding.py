"""How a module is spread over the ranks of `steptare bench`.

A sharding is a function `(module, placement) -> module`. It is called at every world size, with the default process
group ready and the module still on the CPU or on `meta`. What it leaves there is moved to the device afterwards.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

__all__ = ["Placement", "Sharding", "fully_sharded", "move", "replicated"]


@dataclass(frozen=True)
class Placement:
    """Where this process stands."""

    rank: int
    world_size: int
    device: torch.device
    training: bool


Sharding = Callable[[nn.Module, Placement], nn.Module]


def replicated(module: nn.Module, placement: Placement) -> nn.Module:
    """A whole copy on each rank, in DistributedDataParallel if there are gradients to average."""
    if placement.world_size == 1 or not placement.training:
        return module
    return nn.parallel.DistributedDataParallel(move(module, placement.device))


def fully_sharded(module: nn.Module, placement: Placement) -> nn.Module:
    """torch's `fully_shard`, on each embedding table and each block of a ModuleList or Sequential.

    The module is sharded on `meta`, so only this rank's rows ever reach the device.
    """
    if placement.world_size == 1:
        return module
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import DTensor

    for name, part in module.named_modules():
        if placement.training and isinstance(part, nn.Embedding | nn.EmbeddingBag) and part.sparse:
            raise ValueError(f"'{name}' has sparse gradients, which fully_shard cannot reduce: set sparse=False")
    values = {name: tensor.detach() for name, tensor in module.named_parameters() if not tensor.is_meta}
    blank = _modules_on_meta(module)
    _replace_tensors(module, lambda tensor: tensor.to("meta") if isinstance(tensor, nn.Parameter) else tensor)
    mesh = init_device_mesh(placement.device.type, (placement.world_size,))
    for unit in _units(module):
        fully_shard(unit, mesh=mesh)
    fully_shard(module, mesh=mesh)

    buffers = {name: tensor for name, tensor in module.named_buffers() if not tensor.is_meta}
    module.to_empty(device=placement.device)
    with torch.no_grad():
        _initialise(blank)
        for name, tensor in module.named_parameters():
            if name in values:
                assert isinstance(tensor, DTensor)
                shard = tensor.to_local()
                start = placement.rank * -(-len(tensor) // placement.world_size)
                shard.copy_(values.pop(name)[start : start + len(shard)])
        for name, buffer in buffers.items():
            module.get_buffer(name).copy_(buffer)
    return module


def move(module: nn.Module, device: torch.device) -> nn.Module:
    """As `module.to(device)`, but tensors on `meta` are made there and initialised, and stay tied."""
    blank = _modules_on_meta(module)
    if blank:
        kept = [(tensor, tensor.detach().clone()) for part in blank for tensor in _own(part) if not tensor.is_meta]
        _replace_tensors(module, lambda tensor: torch.empty_like(tensor, device=device) if tensor.is_meta else tensor)
        with torch.no_grad():
            _initialise(blank)
            for tensor, value in kept:
                tensor.copy_(value)
    if any(tensor.device != device for part in module.modules() for tensor in _own(part)):
        module.to(device)
    return module


def _own(module: nn.Module) -> list[torch.Tensor]:
    return [*module.parameters(recurse=False), *module.buffers(recurse=False)]


def _modules_on_meta(module: nn.Module) -> list[nn.Module]:
    return [part for part in module.modules() if any(tensor.is_meta for tensor in _own(part))]


def _replace_tensors(module: nn.Module, replace: Callable[[torch.Tensor], torch.Tensor]) -> None:
    # Holds each old tensor, so that its id is not given to another.
    done: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
    for part in module.modules():
        options: Any = {"recurse": False, "remove_duplicate": False}
        for name, old in [*part.named_parameters(**options), *part.named_buffers(**options)]:
            if id(old) not in done:
                new = replace(old)
                if new is not old and isinstance(old, nn.Parameter):
                    new = nn.Parameter(new.detach(), old.requires_grad)
                done[id(old)] = old, new
            setattr(part, name, done[id(old)][1])


def _initialise(modules: list[nn.Module]) -> None:
    """Empty memory may hold NaNs and denormals, which would change the timing."""
    for part in modules:
        for tensor in _own(part):
            if isinstance(tensor, nn.Parameter) and tensor.is_floating_point():
                tensor.normal_(std=0.02)
            else:
                tensor.zero_()
        if callable(reset := getattr(part, "reset_parameters", None)):
            reset()


def _units(root: nn.Module) -> list[nn.Module]:
    """The parts that are gathered one at a time. One that shares a weight with the rest stays with the root."""

    def candidates(module: nn.Module) -> Iterator[nn.Module]:
        holds_blocks = isinstance(module, nn.ModuleList | nn.ModuleDict | nn.Sequential)
        for child in module.children():
            is_called = type(child).forward is not nn.Module.forward
            if isinstance(child, nn.Embedding | nn.EmbeddingBag) or (holds_blocks and is_called):
                yield child
            else:
                yield from candidates(child)

    def uses(module: nn.Module) -> Counter[int]:
        return Counter(id(tensor) for _, tensor in module.named_parameters(remove_duplicate=False))

    everywhere = uses(root)
    return [
        unit
        for unit in candidates(root)
        if (inside := uses(unit)) and all(everywhere[key] == count for key, count in inside.items())
    ]
