"""Staging memory, and the batched copy into it."""

import contextlib
import ctypes
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from steptare import _core

from ._layout import Layout, NoDataError, Slab, View, accelerator

DEFAULT_PINNED_LIMIT = 8 << 30


class _Buffer:
    """The memory of one slab."""

    def __init__(self, slab: Slab, pin: bool) -> None:
        self.slab = slab
        self.pinned = False
        if pin:
            # If the host locks no more, pageable memory is only slower.
            with contextlib.suppress(RuntimeError):
                self.memory = torch.empty(slab.size, dtype=torch.uint8, device="cpu", pin_memory=True)
                self.pinned = True
        if not self.pinned:
            self.memory = torch.empty(slab.used, dtype=torch.uint8, device="cpu")
        self.lease: Callable[[], object] = lambda: None
        # Addresses for blocks of host memory, and otherwise tensors.
        self.targets: list[Any] = []
        self.sizes: list[int] = []
        for stack in slab.stacks:
            size = stack.count * stack.dtype.itemsize
            starts = range(stack.offset, stack.offset + len(stack.positions) * size, size)
            self.sizes += [size] * len(starts)
            if slab.kind == "block":
                base = self.memory.data_ptr()
                self.targets += [base + start for start in starts]
            else:
                self.targets += [self.memory[at : at + size].view(stack.dtype).as_strided(*stack.view) for at in starts]

    def start_copy(self, tensors: Sequence[torch.Tensor]) -> None:
        sources = [tensors[position] for position in self.slab.positions[: len(self.targets)]]
        torch._foreach_copy_(self.targets, sources, non_blocking=self.slab.kind != "torch")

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
                offset += count * stack.dtype.itemsize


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


@contextlib.contextmanager
def _plain_modes() -> Iterator[None]:
    """The same modes at every call: the guards see them, and so do new buffers."""
    with contextlib.ExitStack() as modes:
        modes.enter_context(torch.inference_mode(False))
        modes.enter_context(torch.no_grad())
        for device in {"cpu", accelerator() or "cpu"}:
            if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
                modes.enter_context(torch.autocast(device, enabled=False))
        yield


def _copy_blocks(buffers: list[_Buffer]) -> None:
    targets: list[int] = []
    sources: list[int] = []
    sizes: list[int] = []
    for buffer in buffers:
        targets += buffer.targets
        sources += buffer.slab.addresses[: len(buffer.targets)]
        sizes += buffer.sizes
    _core.copy_memory(targets, sources, sizes, torch.get_num_threads())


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
        self._alive: weakref.WeakSet[_Buffer] = weakref.WeakSet()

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
        with _plain_modes():
            if self._layout is None or not self._layout.fits(tensors):
                self.release()
                self._layout = Layout(tensors, self._pinned_limit)
                self._buffers = [[] for _ in self._layout.slabs]
            layout = self._layout
            buffers = list(map(self._take, layout.slabs, self._buffers))
            try:
                # The devices' slabs come first, so the host does its share while they do theirs.
                for buffer in buffers:
                    if buffer.slab.kind != "block":
                        buffer.start_copy(tensors)
                _copy_blocks([buffer for buffer in buffers if buffer.slab.kind == "block"])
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
            self._alive.add(taken)
        known[:] = [taken, *(buffer for buffer in known if buffer not in free)]
        return taken
