"""Books the calls that wrap a model as `prepare`. They take seconds, outside every compile hook."""

import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

from steptare import _core
from steptare._hooks import faults, imports, tracing
from steptare._hooks.listeners import Listeners

_listeners = Listeners()
_wrapped: dict[tuple[object, str], Any] = {}
# For each line that calls torch.compile, how many steps had ended by its last call. None once it has recurred.
_lines: dict[tuple[CodeType, int], int | None] = {}


def _recurs(runs: list[_core.Run]) -> bool:
    """A call that each step makes, as Liger's losses and torch.cond do, is part of the step. As tare it would fence."""
    frame = sys._getframe(2)
    while frame.f_back is not None and frame.f_globals.get("__name__") in ("torch", "torch.nn.modules.module"):
        frame = frame.f_back
    line = frame.f_code, frame.f_lasti
    if frame.f_globals.get("__name__", "").startswith("torch.") or _lines.get(line, 0) is None:
        return True
    steps = sum(prefix.steps for run in runs for prefix in run._snapshot().prefixes.values())
    _lines[line] = steps if _lines.get(line, steps) == steps else None
    return _lines[line] is None


def _wrap(owner: object, name: str) -> None:
    if not _listeners.runs() or (owner, name) in _wrapped:
        return
    original = getattr(owner, name)

    @faults.wraps(original)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        if tracing.active() or not (runs := _listeners.on_this_thread()) or (name == "compile" and _recurs(runs)):
            return original(*arguments, **options)
        scopes = [run._preparing() for run in runs]
        try:
            return original(*arguments, **options)
        finally:
            for scope in scopes:
                scope.close()

    _wrapped[owner, name] = wrapper
    setattr(owner, name, wrapper)


def _wrap_compile(torch: Any) -> None:
    _wrap(torch, "compile")


def _wrap_prepare_model(module: Any) -> None:
    _wrap(module.Accelerator, "prepare_model")


def watch(run: _core.Run) -> Callable[[], object]:
    def stop() -> None:
        remove()
        if _listeners.runs():
            return
        _lines.clear()
        for (owner, name), wrapper in tuple(_wrapped.items()):
            # One that somebody has wrapped in turn stays, and does nothing.
            if getattr(owner, name) is wrapper:
                _wrapped.pop((owner, name), None)
                setattr(owner, name, wrapper.__wrapped__)

    remove = _listeners.add(run)
    imports.when_imported("torch", _wrap_compile)
    imports.when_imported("accelerate.accelerator", _wrap_prepare_model)
    return stop
