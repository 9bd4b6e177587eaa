"""Where in staging memory each tensor of a list goes. It holds no tensor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal, NamedTuple

import torch

from steptare import _core
from steptare._devices import values

_ALIGNMENT = 64
# A slab is the least that one held tensor keeps from being reused.
_SLAB_BYTES = 4 << 20

# On the host, "block" is for tensors that are one block of bytes, and "torch" for those that torch copies.
Kind = Literal["block", "torch", "device", "pinned"]


class NoDataError(ValueError):
    def __init__(self, index: int) -> None:
        super().__init__(f"tensor {index} has no data: it is on 'meta' or not initialised")
        self.index = index


class View(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(slots=True)
class Stack:
    """Tensors of one type and view, end to end. `positions` are their places in the list."""

    dtype: torch.dtype
    view: View
    positions: list[int]
    offset: int = 0

    @property
    def count(self) -> int:
        """The elements of each tensor."""
        return math.prod(self.view.shape)

    @property
    def each(self) -> int:
        return self.count * self.dtype.itemsize

    @property
    def size(self) -> int:
        return -(-len(self.positions) * self.each // _ALIGNMENT) * _ALIGNMENT


@dataclass
class Slab:
    kind: Kind
    size: int = 0
    used: int = 0
    stacks: list[Stack] = field(default_factory=list)
    # The tensors that it holds, then those tied to them; and what they were like when it was laid out.
    positions: list[int] = field(default_factory=list)
    traits: object = None
    addresses: list[int] = field(default_factory=list)

    def add(self, stack: Stack) -> None:
        stack.offset = self.used
        self.used += stack.size
        self.size = max(self.size, self.used)
        self.stacks.append(stack)
        self.positions += stack.positions

    def survey(self, tensors: Sequence[torch.Tensor]) -> tuple[object, list[int]]:
        """What its tensors are like, and where. Asking a small tensor in Python costs more than copying it."""
        if (found := _core.survey(tensors, self.positions)) is not None:
            return found
        members = [tensors[position] for position in self.positions]
        if not all(map(_stageable, members)):
            return None, []
        return [(t.dtype, t.device, t.shape, t.stride()) for t in members], list(map(torch.Tensor.data_ptr, members))

    def fits(self, tensors: Sequence[torch.Tensor]) -> bool:
        """Whether its tensors are as they were. Notes where they now are."""
        traits, addresses = self.survey(tensors)
        if addresses != self.addresses:
            self.addresses = addresses
        return traits == self.traits


def accelerator() -> str | None:
    device = torch.accelerator.current_accelerator()
    return device.type if device else None


def _stageable(tensor: torch.Tensor) -> bool:
    """Whether the tensor is no more than numbers at strides, on a device that we can wait for."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_quantized or tensor.is_conj() or tensor.is_neg())
        and tensor.numel() > 0
        and (tensor.is_cpu or tensor.device.type == accelerator())
        and tensor.data_ptr() != 0
    )


def _dense(view: View) -> bool:
    """Whether the elements fill one block of memory, in any order."""
    expected = 1
    for stride, size in sorted(zip(view.strides, view.shape, strict=True)):
        if size != 1 and stride != expected:
            return False
        expected *= size
    return True


def contiguous(shape: tuple[int, ...]) -> View:
    return View(shape, tuple(math.prod(shape[i + 1 :]) for i in range(len(shape))))


def _ties(addresses: list[int]) -> list[int]:
    """For each address, where it first occurs."""
    first: dict[int, int] = {}
    return list(map(first.setdefault, addresses, range(len(addresses))))


def pack(stacks: list[Stack], kind: Kind) -> list[Slab]:
    slabs: list[Slab] = []
    for stack in stacks:
        if not slabs or slabs[-1].used + stack.size > _SLAB_BYTES:
            slabs.append(Slab(kind))
        slabs[-1].add(stack)
    return slabs


def pack_pinned(stacks: list[Stack], limit: int) -> list[Slab]:
    """Pinned slabs up to the limit, and pageable ones for the rest."""
    sizes, places = _core.plan_slabs([stack.size for stack in stacks], limit)
    slabs = [Slab("pinned", size) for size in sizes]
    for (index, _), at in sorted((place, at) for at, place in enumerate(places) if place):
        slabs[index].add(stacks[at])
    return slabs + pack([stack for stack, place in zip(stacks, places, strict=True) if not place], "device")


class Layout:
    def __init__(self, tensors: Sequence[torch.Tensor], pinned_limit: int) -> None:
        values.introduce(torch)
        self.count = len(tensors)
        self.unstaged: list[int] = []
        self.devices: set[torch.device] = set()
        # By the position that is copied: the others that show the same memory, and how.
        self.tied: dict[int, list[tuple[int, View]]] = {}
        stacks = self._stack(tensors)
        self.slabs = pack_pinned(stacks["device"], pinned_limit)
        self.slabs += pack(stacks["block"], "block") + pack(stacks["torch"], "torch")
        for slab in self.slabs:
            slab.positions += [other for first in slab.positions for other, _ in self.tied.get(first, ())]
            slab.traits, slab.addresses = slab.survey(tensors)
        self._addresses = [slab.addresses for slab in self.slabs]

    def _stack(self, tensors: Sequence[torch.Tensor]) -> dict[Kind, list[Stack]]:
        stacks: dict[Kind, list[Stack]] = {"block": [], "torch": [], "device": []}
        open_stacks: dict[tuple[torch.dtype, View], Stack] = {}
        forms: dict[object, tuple[object, View, bool]] = {}
        firsts: dict[tuple[int, object], int] = {}
        for position, tensor in enumerate(tensors):
            if not isinstance(tensor, torch.Tensor):
                raise TypeError(f"item {position} is a {type(tensor).__name__}, not a tensor")
            if not _stageable(tensor):
                self.unstaged.append(position)
                continue
            device, dtype, count = tensor.device, tensor.dtype, tensor.numel()
            view = View(tuple(tensor.shape), tensor.stride())
            if (device, dtype, view) not in forms:
                # A dense tensor keeps its strides, so one copy serves a weight and its transpose.
                dense = _dense(view)
                memory = (device, dtype, count if dense else view)
                forms[device, dtype, view] = (memory, view if dense else contiguous(view.shape), dense)
            form, view, dense = forms[device, dtype, view]
            first = firsts.setdefault((tensor.data_ptr(), form), position)
            if first != position:
                self.tied.setdefault(first, []).append((position, view))
            elif not tensor.is_cpu:
                self.devices.add(device)
                stacks["device"].append(Stack(dtype, view, [position]))
            elif not dense:
                stacks["torch"].append(Stack(dtype, view, [position]))
            elif (stack := open_stacks.get((dtype, view))) and stack.size + tensor.nbytes <= _SLAB_BYTES:
                stack.positions.append(position)
            else:
                open_stacks[dtype, view] = Stack(dtype, view, [position])
                stacks["block"].append(open_stacks[dtype, view])
        return stacks

    def fits(self, tensors: Sequence[torch.Tensor]) -> bool:
        """Whether the tensors are as they were, and tied as they were. Notes where they now are."""
        if not (
            len(tensors) == self.count
            and all(isinstance(tensors[i], torch.Tensor) and not _stageable(tensors[i]) for i in self.unstaged)
            and all(slab.fits(tensors) for slab in self.slabs)
        ):
            return False
        now = [slab.addresses for slab in self.slabs]
        return now == self._addresses or _ties(list(chain(*now))) == _ties(list(chain(*self._addresses)))
