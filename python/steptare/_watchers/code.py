"""Checksums of the job's own code, which tell an edit from a repeat, whether or not it was committed."""

import contextlib
import functools
import os
import sys
import types
import zlib

from steptare import _core
from steptare._process.outcomes import LIBRARIES

# What compilers write and then import.
_GENERATED = ("torch.", "triton.", "_remote_module")


def describe_code(run: _core.Run) -> None:
    sums = _checksums_of_modules(tuple(map(id, list(sys.modules.values()))))
    # `steptare run` is the main module until the script starts.
    main = getattr(sys.modules.get("__main__"), "__file__", None)
    if script := _checksum(str(main)) or _checksum(os.path.abspath(str([*getattr(sys, "argv", ()), ""][0]))):
        run._describe("script", f"crc32 {script}")
    if sums:
        run._describe("code", f"crc32 {zlib.crc32(' '.join(sorted(sums.values())).encode()):08x}")


@functools.lru_cache(1)
def _checksums_of_modules(loaded: tuple[int, ...]) -> dict[str, str]:
    """By file. There are thousands, so they are gone through again only once they have changed."""
    sums = {}
    for name, module in list(sys.modules.items()):
        # Not by getattr, which makes a lazy module load.
        is_module = issubclass(type(module), types.ModuleType)
        file = is_module and object.__getattribute__(module, "__dict__").get("__file__")
        if type(file) is str and not name.startswith(_GENERATED) and (checksum := _checksum(file)):
            sums[file] = checksum
    return sums


@functools.cache
def _checksum(path: str) -> str | None:
    """Of the file as it was when it was first seen, since it may be edited for the next run while this one goes on."""
    if not any(library in path for library in LIBRARIES) and os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return f"{zlib.crc32(file.read(1 << 22)):08x}"
    return None
