"""Staging memory, and the batched copy into it."""

import ctypes
import weakref
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import torch

from steptare import _core
from steptare._hooks import faults

from ._layout import Layout, NoDataError, Slab, View

DEFAULT_PINNED_LIMIT = 8 << 30


class _Buffer:
    """The memory of one slab."""

    def __init__(self, slab: Slab, pin: bool) -> None:
        self.slab = slab
        self.pinned = False
        try:
            if pin:
                self.memory = torch.empty(slab.size, dtype=torch.uint8, device="cpu", pin_memory=True)
                self.pinned = True
        except RuntimeError as error:  # If the host locks no more, pageable memory is only slower.
            faults.pass_on(error)
        if not self.pinned:
            self.memory = torch.empty(slab.used, dtype=torch.uint8, device="cpu")
        self.lease: Callable[[], object] = lambda: None
        # Only blocks of host memory have more than one tensor in a stack.
        self.targets = [
            self.memory[stack.offset :][: stack.each].view(stack.dtype).as_strided(*stack.view)
            for stack in slab.stacks
            if slab.kind != "block"
        ]

    def start_copy(self, tensors: Sequence[torch.Tensor]) -> list[tuple[int, int, list[int]]]:
        """Returns the blocks of host memory, which are left to one copy for all."""
        if self.targets:
            sources = [tensors[position] for position in self.slab.positions[: len(self.targets)]]
            torch._foreach_copy_(self.targets, sources, non_blocking=self.slab.kind != "torch")
            return []
        base, addresses = self.memory.data_ptr(), iter(self.slab.addresses)
        return [(base + s.offset, s.each, list(islice(addresses, len(s.positions)))) for s in self.slab.stacks]

    def lend(self, copies: list[Any], tied: dict[int, list[tuple[int, View]]], track: bool) -> None:
        # Each copy gets a storage of its own, so saving one tensor involves no other. All of them, and
        # any view or array made from them, keep the lease alive: while it lives, the memory is theirs.
        lease: Any = (ctypes.c_char * self.slab.used).from_address(self.memory.data_ptr())
        lease.buffer = self
        if track:
            self.lease = weakref.ref(lease)
        for stack in self.slab.stacks:
            count, offset, flat = stack.count, stack.offset, stack.view == ((stack.count,), (1,))
            for position in stack.positions:
                copy = copies[position] = torch.frombuffer(lease, dtype=stack.dtype, count=count, offset=offset)
                if not flat:
                    copy.as_strided_(*stack.view)
                for other, view in tied.get(position, ()):
                    copies[other] = copy.detach().as_strided_(*view)
                offset += stack.each


class Batch:
    """A finished copy. Making its tensors is left to whoever wants them, who may be another thread."""

    def __init__(self, layout: Layout, buffers: list[_Buffer], unstaged: dict[int, torch.Tensor]) -> None:
        self._layout, self._buffers, self._unstaged = layout, buffers, unstaged

    def tensors(self, *, borrowed: bool = False) -> list[torch.Tensor]:
        """Borrowed tensors are overwritten by the next fill, even if something still refers to them."""
        copies: list[Any] = list(map(self._unstaged.get, range(self._layout.count)))
        for buffer in self._buffers:
            buffer.lend(copies, self._layout.tied, track=not borrowed)
        return copies


def _copy_singly(tensors: Sequence[torch.Tensor], positions: list[int]) -> dict[int, torch.Tensor]:
    copies: dict[int, torch.Tensor] = {}
    for position in positions:
        tensor = tensors[position]
        if tensor.is_meta or torch.nn.parameter.is_lazy(tensor):
            raise NoDataError(position)
        if id(tensor) not in copies:
            copies[id(tensor)] = tensor.detach().clone() if tensor.is_cpu else tensor.detach().cpu()
    return {position: copies[id(tensors[position])] for position in positions}


class Staging:
    """The memory that copies land in, for one thread at a time.

    Keep one for each state that is copied again and again: memory is reused once nothing refers to
    the copy in it, and never before. At most `pinned_limit` bytes are page-locked, for tensors on an
    accelerator; the rest is pageable.
    """

    def __init__(self, *, pinned_limit: int = DEFAULT_PINNED_LIMIT) -> None:
        if not 0 <= pinned_limit < float("inf"):
            raise ValueError(f"pinned_limit is {pinned_limit}; give a number of bytes, or 0 to pin nothing")
        self._pinned_limit = int(pinned_limit)
        self._layout: Layout | None = None
        self._buffers: list[list[_Buffer]] = []
        self._made: list[weakref.ref[_Buffer]] = []  # A WeakSet's callbacks would swallow a handler's exception.

    @property
    def _alive(self) -> list[_Buffer]:
        return [buffer for reference in self._made if (buffer := reference()) is not None]

    @property
    def bytes(self) -> int:
        """The size of all its memory, free or still held."""
        return sum(buffer.memory.numel() for buffer in self._alive)

    @property
    def pinned_bytes(self) -> int:
        return sum(buffer.memory.numel() for buffer in self._alive if buffer.pinned)

    def release(self) -> None:
        """Gives the memory back. Copies that are still held keep theirs."""
        self._layout, self._buffers = None, []

    def copy(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Starts every copy, then waits once for each device. Tied tensors are copied once and stay tied."""
        return self.fill(tensors).tensors()

    def fill(self, tensors: Sequence[torch.Tensor]) -> Batch:
        """The part of copy() that reads the tensors. The batch must be used before the next fill."""
        # The guard is native and restores both modes, so a handler's exception leaves neither changed.
        with torch._C._InferenceMode(False):
            torch.set_grad_enabled(False)
            if self._layout is None or not self._layout.fits(tensors):
                self.release()
                layout = Layout(tensors, self._pinned_limit)
                self._buffers, self._layout = [[] for _ in layout.slabs], layout
            layout, self._made = self._layout, list(map(weakref.ref, self._alive))
            buffers = list(map(self._take, layout.slabs, self._buffers))
            try:
                # The devices' slabs come first, so the host does its share while they do theirs.
                blocks = [block for buffer in buffers for block in buffer.start_copy(tensors)]
                _core.copy_memory(blocks, torch.get_num_threads())
                return Batch(layout, buffers, _copy_singly(tensors, layout.unstaged))
            finally:
                for device in layout.devices:
                    torch.accelerator.synchronize(device)

    def _take(self, slab: Slab, known: list[_Buffer]) -> _Buffer:
        """A free buffer for the slab. Of the others, only those still held stay known."""
        free = [buffer for buffer in known if buffer.lease() is None]
        if free:
            taken = max(free, key=lambda buffer: buffer.pinned)
        else:
            taken = _Buffer(slab, slab.kind == "pinned" and self.pinned_bytes + slab.size <= self._pinned_limit)
            self._made.append(weakref.ref(taken))
        known[:] = [taken, *(buffer for buffer in known if buffer not in free)]
        return taken
