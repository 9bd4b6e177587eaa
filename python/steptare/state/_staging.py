"""Staging memory, and the batched copy into it."""

import contextlib
import ctypes
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from steptare import _core

from ._layout import Layout, NoDataError, Slab, View, accelerator

DEFAULT_PINNED_LIMIT = 8 << 30
# More threads than this only queue for the memory bus.
_MOST_THREADS = 16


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
        self._targets: list[Any] = []
        self._sizes: list[int] = []
        for stack in slab.stacks:
            size = stack.count * stack.dtype.itemsize
            starts = range(stack.offset, stack.offset + len(stack.positions) * size, size)
            self._sizes += [size] * len(starts)
            if slab.kind == "block":
                base = self.memory.data_ptr()
                self._targets += [base + start for start in starts]
            else:
                self._targets += [
                    self.memory[at : at + size].view(stack.dtype).as_strided(*stack.view) for at in starts
                ]

    def fill(self, tensors: Sequence[torch.Tensor], check: bool) -> bool:
        """Copies the slab's tensors, unless they no longer fit it."""
        slab, count = self.slab, len(self._targets)
        members = list(map(tensors.__getitem__, slab.positions))
        if check and not slab.fits(members):
            return False
        if slab.kind == "block":
            _core.copy_memory(self._targets, slab.addresses[:count], self._sizes)
        else:
            torch._foreach_copy_(self._targets, members[:count], non_blocking=slab.kind != "torch")
        return True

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
    """The same modes on every thread and at every call: the guards see them, and so do new buffers."""
    with contextlib.ExitStack() as modes:
        modes.enter_context(torch.inference_mode(False))
        modes.enter_context(torch.no_grad())
        for device in {"cpu", accelerator() or "cpu"}:
            if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
                modes.enter_context(torch.autocast(device, enabled=False))
        yield


def _on_threads(fill: Callable[[_Buffer], bool], buffers: list[_Buffer]) -> bool:
    """Whether every fill succeeds. One thread checks, under the interpreter lock, while the others copy."""
    failures: list[BaseException | None] = []
    waiting = iter(buffers)

    def work() -> None:
        try:
            with _plain_modes():
                if not all(not failures and fill(buffer) for buffer in waiting):
                    failures.append(None)
        except BaseException as error:
            failures.append(error)

    threads = []
    # A thread cannot start while the interpreter exits; the calling one then does all the work.
    with contextlib.suppress(RuntimeError):
        for _ in range(min(torch.get_num_threads(), _MOST_THREADS, len(buffers)) - 1):
            thread = threading.Thread(target=work, name="steptare-copy")
            thread.start()
            threads.append(thread)
    work()
    for thread in threads:
        thread.join()
    for failure in failures:
        if failure:
            raise failure
    return not failures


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
            if self._layout and self._layout.may_fit(tensors) and (batch := self._try(self._layout, tensors, True)):
                return batch
            self.release()
            layout = Layout(tensors, self._pinned_limit)
            self._layout, self._buffers = layout, [[] for _ in layout.slabs]
            batch = self._try(layout, tensors, False)
            assert batch
            return batch

    def _try(self, layout: Layout, tensors: Sequence[torch.Tensor], check: bool) -> Batch | None:
        buffers = list(map(self._take, layout.slabs, self._buffers))

        def of_kind(*kinds: str) -> list[_Buffer]:
            return [buffer for buffer in buffers if buffer.slab.kind in kinds]

        def fill(buffer: _Buffer) -> bool:
            return buffer.fill(tensors, check)

        try:
            # The host does its share while the devices do theirs.
            if (
                all(map(fill, of_kind("pinned", "device")))
                and _on_threads(fill, of_kind("block"))
                and all(map(fill, of_kind("torch")))
                and layout.same_ties()
            ):
                return Batch(layout, buffers, _copy_singly(tensors, layout.unstaged))
            return None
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
