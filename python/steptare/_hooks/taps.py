"""Watches the calls of a function, and leaves the function as it is: see python/binding/taps.cc."""

from collections.abc import Callable
from typing import Any

from steptare import _core
from steptare._hooks.faults import report_fault
from steptare._hooks.imports import when_imported

# Gets the function, its arguments and its keywords. Unless it gives None, `After` gets what it gave, the result and the
# exception, and the tap sees no call inside this one. Several taps may be on one function.
Before = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
After = Callable[[Any, Any, BaseException | None], None]


# A hook that fails, or that a signal's handler cuts short, may have left a call open.
recoveries: list[Callable[[], None]] = []


def _on_failure(hook: object, error: Exception) -> None:
    for recover in recoveries:
        recover()
    report_fault(hook, error)


def make_tap(before: Before, after: After, *functions: object) -> _core.Tap:
    """A process can have 128 taps, each on any number of functions. A fault in either hook is logged once."""
    tap = _core.make_tap(before, after, _on_failure)
    for function in functions:
        if not tap.attach(function):
            raise TypeError(f"the calls of {function!r} cannot be watched")
    return tap


def attach_when_imported(tap: _core.Tap, module: str, *paths: str) -> None:
    """To each function that the module has, of those named as "function" or "Class.method"."""

    def attach(imported: object) -> None:
        for path in paths:
            owner, _, name = path.rpartition(".")
            tap.attach(getattr(getattr(imported, owner, None) if owner else imported, name, None))

    when_imported(module, attach)


def take_up(function: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """The `Before` of a tap that needs only to see the arguments afterwards."""
    return args


def never_called(token: object, result: object, error: object) -> None:
    """The `After` of a tap whose `Before` always gives None."""
