"""What a run is set up with: versions, threads, device, optimiser, loaders and slow modes."""

import functools
import gc
import sys
import weakref
from collections.abc import Callable
from typing import Any

from steptare import _core
from steptare._hooks import stored
from steptare._hooks.faults import guarded
from steptare._hooks.imports import when_imported
from steptare._hooks.listeners import Listeners
from steptare._hooks.taps import make_tap, never_called
from steptare._hooks.torch_events import listen
from steptare._watchers import slow_modes
from steptare._watchers.code import describe_code

_PACKAGES = ("torch", "jax", "keras", "transformers", "lightning", "pytorch_lightning", "triton")
# A mode that is on for just the first steps, to check them, was not left on.
_BACKWARDS_LOOKED_AT = 8
# Python 3.12 freezes some by itself.
_FEW_OBJECTS = 5000

_listeners = Listeners()
# The keys that each run has been told, since the first of a kind holds.
_told = weakref.WeakKeyDictionary[Any, set[str]]()


def describe_process(run: _core.Run) -> None:
    """It hooks nothing. A package that is imported later is noted at the first update."""
    arguments = getattr(sys, "argv", None) or [""]
    run._describe_arguments(list(map(str, arguments)))
    run._describe("python", sys.version.partition(" ")[0])
    for name in _PACKAGES:
        if isinstance(version := getattr(sys.modules.get(name), "__dict__", {}).get("__version__"), str):
            run._describe(name, version)
    describe_code(run)


def watch(run: _core.Run) -> Callable[[], None]:
    remove = _listeners.add(run)
    when_imported("torch", _watch_torch)
    reference = weakref.ref(run)

    @guarded
    def stop() -> None:
        remove()
        if (ending := reference()) is not None:
            _tell(ending, "gc_frozen", gc.get_freeze_count() > _FEW_OBJECTS or None)
            if hasattr(sys.modules.get("jax"), "config"):
                _tell(ending, "slow_modes", " ".join(sorted(slow_modes.of_jax(sys.modules["jax"]))) or None)

    return stop


def _tell(run: Any, key: str, value: object) -> None:
    if value is not None and key not in (told := _told.setdefault(run, set())):
        told.add(key)
        run._describe(key, str(value))


def _watch_torch(torch: Any) -> None:
    taps = _taps_of(torch)
    taps.updates.enabled = taps.backwards.enabled = True
    taps.seen_modes.clear()


class _Taps:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        # It rests from the first update of a run on.
        self.updates = listen(torch, make_tap(self._before_update, never_called), "update")
        self.backwards = listen(torch, make_tap(self._before_backward, never_called), "backward")
        self.seen_modes: list[set[str]] = []
        listen(torch, _listeners.control(make_tap(self._before_pass, never_called)), "loader pass")

    def _before_update(self, function: object, args: tuple[Any, ...], kwargs: object) -> None:
        optimizer = args[0]
        # That of a framework wraps the one that does the work.
        if not isinstance(optimizer, self._torch.optim.Optimizer) or hasattr(optimizer, "optimizer"):
            return
        self.updates.enabled = False
        defaults = getattr(optimizer, "defaults", {})
        options = ", ".join(f"{key}={defaults[key]}" for key in ("fused", "foreach") if key in defaults)
        weights = [each for group in getattr(optimizer, "param_groups", ()) for each in group["params"][:1]]
        device = weights[0].device if weights else None
        if device is not None and device.type in ("cuda", "xpu"):
            device = getattr(self._torch, device.type).get_device_name(device)
        for run in _listeners.runs():
            describe_process(run)
            _tell(run, "optimizer", f"{type(optimizer).__name__}({options})")
            _tell(run, "device", device)
            run._describe("threads", str(self._torch.get_num_threads()))

    def _before_backward(self, function: object, args: object, kwargs: object) -> None:
        self.backwards.enabled = len(self.seen_modes) + 1 < _BACKWARDS_LOOKED_AT
        self.seen_modes.append(slow_modes.of_torch(self._torch))
        for run in [] if self.backwards.enabled else _listeners.runs():
            _tell(run, "slow_modes", " ".join(sorted(self.seen_modes[-1] & self.seen_modes[-2])) or None)
            _tell(run, "gc_frozen", gc.get_freeze_count() > _FEW_OBJECTS or None)

    def _before_pass(self, function: object, args: tuple[Any, ...], kwargs: object) -> None:
        loader = args[0]
        for run in _listeners.on_this_thread():
            prefix = run._loader_prefix(self._torch.is_grad_enabled())
            _tell(run, f"{prefix}.num_workers", loader.num_workers)
            batch_size = loader.batch_size or stored.attributes(loader.batch_sampler).get("batch_size")
            _tell(run, f"{prefix}.batch_size", batch_size)
            for option in ("persistent_workers", "pin_memory"):
                _tell(run, f"{prefix}.{option}", getattr(loader, option) or None)
            _tell(run, "threads", self._torch.get_num_threads())


_taps_of = functools.cache(_Taps)
