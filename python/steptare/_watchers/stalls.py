"""What the native watchdog needs of Python: its stacks, its prompts, and word of a signal's action that was reset."""

import atexit
import faulthandler
import functools
import os
import signal
import sys
from collections.abc import Callable
from typing import Any

from steptare import _core
from steptare._hooks.taps import make_tap, take_up


def watch(run: _core.Run) -> Callable[[], object]:
    if _core.stack_signal() > 0 and _core.stack_file() >= 0:
        _lend_stacks(os.getpid())
        _watch_signals()
    if (shell := getattr(sys.modules.get("IPython"), "get_ipython", bool)()) and hasattr(shell, "events"):
        _watch_cells(shell)
    return lambda: None


def is_at_a_prompt() -> bool:
    """Python's own prompt tells nobody when it waits. IPython's does."""
    return (hasattr(sys, "ps1") or bool(sys.flags.interactive)) and "IPython" not in sys.modules


@functools.cache
def _lend_stacks(process: int) -> None:
    """faulthandler writes them with no GIL. Only the watchdog ever calls its handler."""
    number = _core.stack_signal()
    faulthandler.unregister(number)  # That of a parent.
    faulthandler.register(number, _core.stack_file(), all_threads=True)
    _core.adopt_dumper()
    atexit.register(_core.forget_dumper)


@functools.cache
def _watch_signals() -> None:
    """A handler that has done its work often sets the default action, and sends the signal again."""
    make_tap(take_up, lambda *_: _core.catch_signals(), signal.signal)


@functools.cache
def _watch_cells(shell: Any) -> None:
    shell.events.register("pre_execute", lambda: _core.set_idle(False))
    shell.events.register("post_execute", lambda: _core.set_idle(True))
