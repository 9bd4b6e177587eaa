"""Tells what kind of model an argument names, without importing torch or running any of it."""

import enum
import zipfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

_KINDS = "give a TorchScript file, an AOTInductor package or file.py:factory"


class Kind(enum.Enum):
    FACTORY = "a Python module"
    TORCHSCRIPT = "a TorchScript file"
    PACKAGE = "an AOTInductor package"


@dataclass(frozen=True)
class Source:
    kind: Kind
    path: Path
    function: str = ""

    @property
    def name(self) -> str:
        return self.function or self.path.stem


def find_function(text: str) -> Source:
    """For `file.py:function`. Raises ValueError."""
    file, _, function = text.rpartition(":")
    if not file.endswith(".py") or not function.isidentifier():
        raise ValueError(f"'{text}' names no function: write it as file.py:function")
    _check_readable(Path(file))
    return Source(Kind.FACTORY, Path(file), function)


def find_model(text: str) -> Source:
    """Goes by what a file holds, whatever its suffix. Raises ValueError."""
    path = Path(text)
    if text.endswith(".py") or (".py:" in path.name and not path.exists()):
        return find_function(text)
    _check_readable(path)
    try:
        with zipfile.ZipFile(path) as archive:
            members = [PurePosixPath(name) for name in archive.namelist()]
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError):
        with path.open("rb") as file:
            start = file.read(2)
        fault = {b"": "is empty", b"PK": "is cut short or damaged"}.get(start, "is not a zip archive from torch")
        raise ValueError(f"'{text}' {fault}: {_KINDS}") from None
    if any("aotinductor" in member.parts[:-1] for member in members):
        return Source(Kind.PACKAGE, path)
    names = {member.name for member in members}
    if "constants.pkl" in names:
        return Source(Kind.TORCHSCRIPT, path)
    if names & {"archive_format", "serialized_exported_program.json"}:
        raise ValueError(
            f"'{text}' is an exported program that has not been compiled: pass it through "
            "torch._inductor.aoti_compile_and_package, or load it in a file.py:factory"
        )
    if "data.pkl" in names:
        raise ValueError(
            f"'{text}' is from torch.save, which keeps weights and no code: "
            "load it in a file.py:factory, or save the module with torch.jit.save"
        )
    raise ValueError(f"'{text}' is an archive with no model in it: {_KINDS}")


def _check_readable(path: Path) -> None:
    try:
        if path.exists() and not path.is_file():
            raise ValueError(f"'{path}' is not a file: {_KINDS}")
        path.open("rb").close()
    except OSError as error:
        raise ValueError(f"cannot read '{path}': {error.strerror}") from None
