"""The variables by which `steptare run` reaches the processes below it."""

import json
import os
from typing import Any, NamedTuple

_COMMAND = "STEPTARE_COMMAND"
_OPTIONS = "STEPTARE_COMMAND_OPTIONS"
# The latest process that measures its own `multiprocessing` workers.
_STARTER = "STEPTARE_COMMAND_STARTER"
# A program with the C++ library reads these from their own variables.
_OF_THE_LIBRARY = (
    "push",
    "textfile",
    "tensorboard",
    "stall_after",
    "abort_after",
    "keep_arguments",
    "run_id",
    "price_per_hour",
)


class Above(NamedTuple):
    """The command that a process is below. Its runs log into that folder, with the mark in their files' names."""

    mark: str
    folder: str


def above() -> Above:
    mark, _, folder = os.environ.get(_COMMAND, "").partition(":")
    return Above(mark, folder)


def handed_down() -> tuple[dict[str, Any], dict[str, float]]:
    """The options of a run, and the work in each step."""
    options, per_step = json.loads(os.environ.get(_OPTIONS, "[{}, {}]"))
    return options, per_step


def hand_down(command: Above, options: dict[str, Any], per_step: dict[str, float]) -> None:
    os.environ.update({_COMMAND: ":".join(command), _OPTIONS: json.dumps([options, per_step])})
    os.environ.update({f"STEPTARE_{name.upper()}": str(options[name]) for name in _OF_THE_LIBRARY if name in options})
    os.environ.pop("STEPTARE_SERVE", None)  # The command serves for all.
    boot = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot")
    others = [folder for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder != boot]
    os.environ["PYTHONPATH"] = os.pathsep.join([boot] if others == [""] else [boot, *others])


def claim_workers() -> None:
    os.environ[_STARTER] = str(os.getpid())


def is_claimed(arguments: list[str]) -> bool:
    """Whether this is a spawned worker, or their server, which its starter tells what to do."""
    if "--multiprocessing-fork" in arguments:
        return os.environ.get(_STARTER) == str(os.getppid())
    return _STARTER in os.environ and any(each.startswith("from multiprocessing.forkserver ") for each in arguments)
