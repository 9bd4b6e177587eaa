"""The folder of a distributed checkpoint: one writer at a time, and synced."""

import contextlib
import errno
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def only_writer(folder: Path) -> Iterator[None]:
    """Makes the folder, and keeps other writers out of it."""
    if folder.exists() and not folder.is_dir():
        raise OSError("it is a file; name a folder")
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OSError("another writer is saving to it; give each job its own folder") from None
        except OSError:
            pass  # A file system without locks is no reason to lose a checkpoint.
        yield
    finally:
        # Closing is not enough: a loader's worker that was forked meanwhile shares the lock.
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)
