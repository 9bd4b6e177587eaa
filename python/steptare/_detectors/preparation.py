"""Books the calls that wrap a model as `prepare`. They take seconds, outside every compile hook."""

import functools
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

from steptare import _core
from steptare._hooks import imports, tracing

_runs: list[weakref.ref[_core.Run]] = []
_wrapped: dict[tuple[object, str], Any] = {}

os.register_at_fork(after_in_child=_runs.clear)


def _called_by_an_operator() -> bool:
    """torch.cond and flex_attention call torch.compile each time they run, and that is part of the step."""
    module = sys._getframe(2).f_globals.get("__name__", "")
    return bool(module.startswith("torch.") and module != "torch.nn.modules.module")


def _wrap(owner: object, name: str) -> None:
    if not _runs or (owner, name) in _wrapped:
        return
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        if tracing.active() or _called_by_an_operator():
            return original(*arguments, **options)
        scopes = [run._preparing() for reference in tuple(_runs) if (run := reference()) is not None]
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
        _runs[:] = [each for each in _runs if each is not reference]
        for (owner, name), wrapper in tuple(_wrapped.items()):
            # One that somebody has wrapped in turn stays, and does nothing.
            if not _runs and getattr(owner, name) is wrapper:
                _wrapped.pop((owner, name), None)
                setattr(owner, name, wrapper.__wrapped__)

    reference = weakref.ref(run)
    _runs.append(reference)
    imports.when_imported("torch", _wrap_compile)
    imports.when_imported("accelerate.accelerator", _wrap_prepare_model)
    return stop
