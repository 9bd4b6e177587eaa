"""The folder that outlives the host. It holds zip archives, each with what one publisher found new.

An archive is written aside and renamed, under a lock, and never changed. So readers need no lock, and a kill leaves at
most the one file aside. Its name has the compiler, a digest of the key and a running number; its comment has the key.
"""

import contextlib
import errno
import fcntl
import hashlib
import json
import os
import re
import shutil
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO

from steptare._compile_cache import local, trust
from steptare._compile_cache.places import Place
from steptare._detectors import cache_history
from steptare._hooks.faults import warn

_NAME = re.compile(r"([a-z]+)-([0-9a-f]{16})-(\d+)\.zip")
_ASIDE = "writing.tmp"
# The system notes that a file was read at most once a day.
_USED_WITHIN = 25 * 3600
_LONGEST_WAIT_FOR_LOCK = 20
# All other files are named after their content.
_CHANGING = re.compile(rf"[a-z]+/({cache_history.FOLDER}|dynamo|cache)/")
_DAMAGE = (zipfile.BadZipFile, EOFError, ValueError, KeyError, TypeError, RuntimeError, zlib.error)


@contextlib.contextmanager
def locked(file: IO[bytes], seconds: float) -> Iterator[None]:
    """Unlike `flock`, this lock works over NFS, and no forked worker inherits it."""
    deadline = time.monotonic() + seconds
    with file:
        while True:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except OSError as error:
                if error.errno not in (errno.EACCES, errno.EAGAIN):
                    raise
            if time.monotonic() > deadline:
                raise TimeoutError("another process holds its lock")
            time.sleep(0.05)
        yield


class Store:
    """For one compiler and key, and one thread."""

    def __init__(self, folder: str, place: Place, most_bytes: float) -> None:
        self._folder = os.path.join(folder, f"steptare-{os.geteuid()}")
        self._place, self._most_bytes = place, most_bytes
        self._key = json.dumps(place.key, sort_keys=True).encode()
        self._lead = f"{place.compiler}-{hashlib.sha256(self._key).hexdigest()[:16]}-"
        self._since = time.time() - _USED_WITHIN
        self._contents: dict[str, dict[str, int]] = {}  # By archive: the checksum of each file.
        self._useless: set[str] = set()
        self._at = -1

    @contextlib.contextmanager
    def _opened(self) -> Iterator[None]:
        """All else goes through this descriptor, so the folder cannot be swapped once it has been checked."""
        os.makedirs(self._folder, 0o700, exist_ok=True)
        self._at = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            trust.demand_own(os.fstat(self._at), self._folder)
            yield
        finally:
            os.close(self._at)

    def _open(self, name: str, mode: str) -> IO[bytes]:
        flags = os.O_NOFOLLOW | os.O_NONBLOCK
        return open(name, mode, opener=lambda path, given: os.open(path, given | flags, 0o600, dir_fd=self._at))

    def _archives(self, lead: str = "") -> list[str]:
        """The newest first."""
        found = filter(None, map(_NAME.fullmatch, os.listdir(self._at)))
        return [each[0] for each in sorted(found, key=lambda each: -int(each[3])) if each[0].startswith(lead)]

    def _read(self, name: str, use: Callable[[zipfile.ZipFile], object] = bool) -> None:
        try:
            with self._open(name, "rb") as file:
                trust.demand_own(os.fstat(file.fileno()), "it")
                with zipfile.ZipFile(file) as archive:
                    if archive.comment != self._key:
                        raise ValueError("it is for other versions or hardware")
                    use(archive)
                    self._contents[name] = {member.filename: member.CRC for member in archive.infolist()}
        except FileNotFoundError:
            pass  # A publisher has just dropped it.
        except (*_DAMAGE, PermissionError) as error:
            warn(f"the compile cache's {name} is not used: {error}")
            self._useless.add(name)

    def fill(self, check: Callable[[], None]) -> str:
        """If it has entries only for another key, this gives how that differs."""
        with self._opened():
            for name in (own := self._archives(self._lead)):
                self._read(name, lambda archive: local.unpack(archive, self._place, check))
            for name in [] if own else self._archives(f"{self._place.compiler}-")[:1]:
                with contextlib.suppress(OSError, *_DAMAGE), self._open(name, "rb") as file:
                    other = json.loads(zipfile.ZipFile(file).comment)
                    now = self._place.key.items()
                    return "; ".join(
                        f"{part} was {other[part]} and is {value}" for part, value in now if other[part] != value
                    )
        return ""

    def _new_files(self) -> dict[str, tuple[str, os.stat_result]]:
        kept: dict[str, int] = {}
        for name in reversed(self._archives(self._lead)):
            if name not in self._contents and name not in self._useless:
                self._read(name)
            kept |= self._contents.get(name, {})
        return {
            name: (path, status)
            for name, path, status in local.files(self._place, self._since)
            if name not in kept or (_CHANGING.match(name) and kept[name] != _checksum(path))
        }

    def publish(self) -> None:
        with self._opened():
            if not self._new_files():
                return
            with locked(self._open("lock", "ab"), _LONGEST_WAIT_FOR_LOCK):
                if new := self._new_files():
                    self._publish(new)

    def _publish(self, new: dict[str, tuple[str, os.stat_result]]) -> None:
        size = sum(status.st_size + 2 * len(name) + 128 for name, (_, status) in new.items())
        if size > self._most_bytes:
            raise OSError(f"{size / 1e9:.3g} GB of new files is more than its size: raise STEPTARE_COMPILE_CACHE_GB")
        archives = self._archives()
        number = int(archives[0].rpartition("-")[2].removesuffix(".zip")) + 1 if archives else 1
        self._make_room(size)
        try:
            with self._open(_ASIDE, "wb") as file:
                self._write(file, new)
                file.flush()
                os.fsync(file.fileno())
            os.rename(_ASIDE, f"{self._lead}{number}.zip", src_dir_fd=self._at, dst_dir_fd=self._at)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(_ASIDE, dir_fd=self._at)

    def _write(self, file: IO[bytes], new: dict[str, tuple[str, os.stat_result]]) -> None:
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = self._key
            for name, (path, status) in new.items():
                with contextlib.suppress(FileNotFoundError), open(path, "rb") as source:
                    if not local.is_whole(source, name, status.st_size):
                        continue
                    with archive.open(name, "w", force_zip64=True) as copy:
                        shutil.copyfileobj(source, copy, 1 << 20)
                    now = os.fstat(source.fileno())
                    if (now.st_size, now.st_mtime_ns) != (status.st_size, status.st_mtime_ns):
                        archive.filelist.pop()  # It was being written. The next publisher takes it.

    def _make_room(self, used: float) -> None:
        """Drops the oldest of any key, the damaged, and those of which newer ones have every file."""
        newer: set[str] = set()
        for name in self._archives():
            own = self._contents.get(name)
            is_needless = name in self._useless or (own is not None and own.keys() <= newer)
            newer.update(own or ())
            used += 0 if is_needless else os.stat(name, dir_fd=self._at).st_size
            if is_needless or used > self._most_bytes:
                os.unlink(name, dir_fd=self._at)


def _checksum(path: str) -> int:
    with open(path, "rb") as file:
        return zlib.crc32(file.read())
