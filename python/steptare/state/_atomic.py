"""A file that replaces another all at once, or not at all."""

import contextlib
import errno
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


class Sink:
    """Keeps a failure for later, since torch's zip writer would replace it with one of its own."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._pending = bytearray()
        self.error: OSError | None = None

    def write(self, data: Any) -> int:
        # A zip entry comes in several small pieces, and each system call gives up the interpreter lock.
        view = memoryview(data).cast("B")
        if len(self._pending) + len(view) < 1 << 20:
            self._pending += view
        else:
            self.flush()
            self._send(view)
        return len(view)

    def flush(self) -> None:
        pending, self._pending = self._pending, bytearray()
        self._send(memoryview(pending))

    def _send(self, view: memoryview) -> None:
        try:
            while view and not self.error:
                view = view[os.write(self._descriptor, view) :]
        except OSError as error:
            self.error = error


def _lock(descriptor: int, path: Path) -> bool:
    """False if another writer has the file, or renamed it between our open and our lock."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # A file system without locks is no reason to lose a checkpoint.
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


def _release(descriptor: int) -> None:
    # Closing is not enough: a loader's worker that was forked meanwhile shares the lock.
    with contextlib.suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    os.close(descriptor)


@contextlib.contextmanager
def only_writer(folder: Path) -> Iterator[None]:
    """Makes the folder, and keeps other writers out of it."""
    if folder.exists() and not folder.is_dir():
        raise OSError("it is a file; name a folder")
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if not _lock(descriptor, folder):
            raise OSError("another writer is saving to it; give each job its own folder")
        yield
    finally:
        _release(descriptor)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Sink]:
    """Writes PATH.partial, syncs it and renames it.

    The name is fixed so that what a killed writer left is reused rather than piled up; a lock keeps
    a second live writer out.
    """
    path = path.resolve()
    if path.exists() and not path.is_file():
        raise OSError("it is a folder or a device; name a file")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    try:
        if not _lock(descriptor, partial):
            raise OSError("another writer is saving to it; give each rank its own path")
        try:
            os.ftruncate(descriptor, 0)
            with contextlib.suppress(OSError):
                os.fchmod(descriptor, path.stat().st_mode & 0o777 | 0o200)
            sink = Sink(descriptor)
            yield sink
            sink.flush()
            if sink.error:
                raise sink.error
            os.fsync(descriptor)
            partial.replace(path)
        except BaseException:
            partial.unlink(missing_ok=True)
            raise
        sync_folder(path.parent)
    finally:
        _release(descriptor)
