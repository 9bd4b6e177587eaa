"""Checkpoints that block the loop only while the state is copied."""

import contextlib
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal, Protocol, cast

import torch.distributed as dist

from steptare._hooks import faults
from steptare._run import Run

from . import _torch_format
from ._cpu_state import stage
from ._outline import Outline
from ._shard import Shard
from ._staging import DEFAULT_PINNED_LIMIT, Staging
from ._writes import Write, writes_of


class CheckpointError(RuntimeError):
    """A checkpoint could not be written or read. The message names the path and the cause."""


class _Run(Protocol):
    def time(self, category: Literal["checkpoint"], /) -> AbstractContextManager[Any]: ...


class Checkpointer:
    """Copies a state, and writes it on a thread of its own. A signal handler may call it, whatever it interrupts.

    The time that save() and wait() block is booked in `run` as `checkpoint`. The format "torch" is
    one file of torch.save for this rank. "distributed" is a folder of torch.distributed.checkpoint:
    then every rank must make its Checkpointer, and each save, together. Its writers talk over
    `process_group`, a gloo group that nothing else uses; by default a new one of all ranks.
    """

    def __init__(
        self,
        run: _Run | None = None,
        *,
        format: Literal["torch", "distributed"] = "torch",
        process_group: "dist.ProcessGroup | None" = None,
        pinned_limit: int = DEFAULT_PINNED_LIMIT,
    ) -> None:
        self._run = run
        if isinstance(run, Run):
            run.describe(saves_in_background=True)
        self._staging = Staging(pinned_limit=pinned_limit)
        self._pinned_limit = pinned_limit
        self._free = {"staging": self._staging}  # Empty while a save has it.
        self._failures: list[CheckpointError] = []
        self._encode: Callable[[Shard], Any] = _torch_format.encode_shard
        self._write: Callable[[Any, Path, list[Any]], None] = _torch_format.write
        if format == "distributed":
            from . import _distributed_format

            if process_group is None and dist.is_initialized():
                # On the job's own group, the writer's collectives would be mixed up with the loop's.
                process_group = cast(dist.ProcessGroup, dist.new_group(backend="gloo"))
            self._encode = _distributed_format.encode_shard
            self._write = lambda state, path, _: _distributed_format.write(state, path, process_group)
        elif format != "torch":
            raise ValueError(f"there is no format {format!r}; give 'torch' or 'distributed'")
        elif process_group is not None:
            raise ValueError("the format 'torch' uses no process group; give format='distributed'")

    @property
    def writing(self) -> bool:
        """Whether save() or wait() would have to wait for a write."""
        return bool(writes_of(self))

    @property
    def staging_bytes(self) -> int:
        return self._staging.bytes

    def save(self, state: Any, path: str | os.PathLike[str]) -> None:
        """Waits for the previous write, copies the state as sharded_cpu_state_dict does, and returns.

        If the previous write failed, this raises its CheckpointError and saves nothing; calling
        again tries again.
        """
        if not os.fspath(path):
            raise ValueError("the checkpoint's path is empty; name a file, or a folder for format='distributed'")
        if "://" in os.fspath(path):
            raise ValueError(f"{os.fspath(path)!r} is a URL; give a path on a mounted file system")
        target = Path(path).absolute()
        with self._booked():
            self._collect()
            outline = Outline(state, self._encode)
            staging = self._free.pop("staging", None) or Staging(pinned_limit=self._pinned_limit)
            self._staging, free = staging, self._free
            batch = stage(outline, staging)

            def write() -> CheckpointError | None:
                try:
                    # torch.save leaves its tensors to the garbage collector, so a lease would outlast the write.
                    tensors = batch.tensors(borrowed=True)
                    self._write(outline.build(tensors), target, tensors)
                except BaseException as cause:
                    if threading.get_ident() == threading.main_thread().ident:  # No thread could be had.
                        faults.pass_on(cause)
                    error = CheckpointError(f"cannot write the checkpoint {target}: {cause}")
                    error.__cause__ = cause
                    self._failures.append(error)
                    return error
                finally:
                    free["staging"] = staging
                return None

            Write(self, target, write)

    def wait(self) -> None:
        """Returns once the last save is on disk, or raises its CheckpointError."""
        if self.writing or self._failures:
            with self._booked():
                self._collect()

    def close(self) -> None:
        """Waits, and gives the staging memory back."""
        try:
            self.wait()
        finally:
            self._staging = Staging(pinned_limit=self._pinned_limit)
            self._free = {}

    def __enter__(self) -> "Checkpointer":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # A failed write is in the log already, and must not hide the exception that ends the block.
        with contextlib.suppress(CheckpointError) if kind else contextlib.nullcontext():
            self.close()

    def _booked(self) -> AbstractContextManager[Any]:
        return contextlib.nullcontext() if self._run is None else self._run.time("checkpoint")

    def _collect(self) -> None:
        for write in writes_of(self):
            write.wait()
        if self._failures:
            raise self._failures.pop(0)


def load(path: str | os.PathLike[str], *, weights_only: bool = True) -> Any:
    """torch.load to the CPU that also verifies the file's checksums and gives shards back as Shard.

    Raises CheckpointError if the file is missing or damaged.
    """
    try:
        if Path(path).is_dir():
            raise ValueError("it is a folder; read a distributed checkpoint with torch.distributed.checkpoint.load")
        return _torch_format.read(Path(path), weights_only)
    except Exception as cause:
        faults.pass_on(cause)
        reason = getattr(cause, "strerror", None) or cause
        raise CheckpointError(f"cannot read the checkpoint {os.fspath(path)}: {reason}") from cause
