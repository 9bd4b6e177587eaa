"""The options of the exporters, checked and put in the form that the extension takes."""

import os
from collections.abc import Callable, Mapping
from typing import TypedDict

from steptare import _arguments

Path = str | os.PathLike[str]


class ExporterOptions(TypedDict, total=False):
    """The finer settings. Each that is left out or None is read from its variable, such as STEPTARE_PUSH_JOB."""

    serve_auth: tuple[str, str] | None
    push_job: str | None
    push_interval: float | None
    push_timeout: float | None
    push_delete: bool | None
    push_ca_file: Path | None
    textfile_interval: float | None
    textfile_delete: bool | None
    merge_interval: float | None
    targets_file: Path | None


def _place(wanted: str) -> Callable[[str, object], bytes]:
    """False and "" switch an exporter off, whatever its variable says."""

    def check(name: str, value: object) -> bytes:
        if value is False:
            return b""
        if name == "serve" and type(value) is int:
            value = str(value)
        if not isinstance(value, str | bytes | os.PathLike):
            raise _arguments.wrong_type(name, value, wanted)
        if b"\0" in (encoded := os.fsencode(value)):
            raise ValueError(f"{name} contains a NUL character: give {wanted}")
        return encoded

    return check


def seconds(name: str, value: object) -> float:
    number = _arguments.real(name, value) or 0.0
    if not 0 < number <= 86400:
        raise ValueError(f"{name} is {value!r}: give seconds, above zero and at most a day")
    return number


def _credentials(name: str, value: object) -> object:
    if not (isinstance(value, tuple | list) and len(value) == 2 and all(isinstance(part, str) for part in value)):
        raise TypeError(f"{name} is not a pair of str: give (user, password)")  # The value may be a secret.
    return tuple(value)


_CHECKS: dict[str, Callable[[str, object], object]] = {
    "serve": _place("HOST:PORT or a port"),
    "serve_auth": _credentials,
    "log_dir": _place("the path of a folder"),
    "push": _place("the URL of a Pushgateway"),
    "push_job": _place("a name"),
    "push_interval": seconds,
    "push_timeout": seconds,
    "push_delete": _arguments.flag,
    "push_ca_file": _place("the path of a file"),
    "textfile": _place("the path of a file"),
    "tensorboard": _place("the path of a folder"),
    "textfile_interval": seconds,
    "textfile_delete": _arguments.flag,
    "merge_interval": seconds,
    "targets_file": _place("the path of a file"),
}


def check(options: Mapping[str, object]) -> dict[str, object]:
    for name in options.keys() - _CHECKS.keys():
        raise TypeError(f"Run() got an unexpected keyword argument {name!r}")
    return {name: _CHECKS[name](name, value) for name, value in options.items() if value is not None}
