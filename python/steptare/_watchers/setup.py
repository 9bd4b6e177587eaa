"""What a run is set up with: versions, threads, device, optimiser and loaders. It never reads the environment."""

import contextlib
import functools
import os
import sys
import weakref
import zlib
from collections.abc import Callable
from typing import Any

from steptare import _core
from steptare._hooks import stored
from steptare._hooks.imports import when_imported
from steptare._hooks.listeners import Listeners
from steptare._hooks.taps import make_tap, never_called, take_up
from steptare._watchers.parts import optimizer_steps

_PACKAGES = ("torch", "jax", "keras", "transformers", "lightning", "pytorch_lightning", "triton")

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
    if isinstance(script := getattr(sys.modules.get("__main__"), "__file__", None), str) and (crc := _checksum(script)):
        run._describe("script", crc)


@functools.cache
def _checksum(path: str) -> str | None:
    """It tells an edited script from a repeat."""
    with contextlib.suppress(OSError), open(path, "rb") if os.path.isfile(path) else open(os.devnull, "rb") as file:
        return f"crc32 {zlib.crc32(file.read(1 << 22)):08x}"
    return None


def watch(run: _core.Run) -> Callable[[], None]:
    remove = _listeners.add(run)
    when_imported("torch", _watch_torch)
    return remove


def _tell(run: Any, key: str, value: object) -> None:
    if value is not None and key not in (told := _told.setdefault(run, set())):
        told.add(key)
        run._describe(key, str(value))


def _watch_torch(torch: Any) -> None:
    _Taps.of(torch).updates.enabled = True


class _Taps:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        # It rests from the first update of a run on.
        self.updates = make_tap(self._before_update, never_called)
        optimizer = torch.optim.Optimizer
        self._watch_steps(optimizer)
        make_tap(take_up, lambda args, *_: self._watch_steps(type(args[0])), optimizer.__init__)
        _listeners.control(make_tap(self._before_pass, never_called, torch.utils.data.DataLoader.__iter__))

    @staticmethod
    @functools.cache
    def of(torch: Any) -> "_Taps":
        return _Taps(torch)

    def _watch_steps(self, kind: type) -> None:
        for step in optimizer_steps(kind):
            self.updates.attach(step)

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

    def _before_pass(self, function: object, args: tuple[Any, ...], kwargs: object) -> None:
        loader = args[0]
        for run in _listeners.on_this_thread():
            prefix = run._loader_prefix(self._torch.is_grad_enabled())
            _tell(run, f"{prefix}.num_workers", loader.num_workers)
            _tell(
                run,
                f"{prefix}.batch_size",
                loader.batch_size or stored.attributes(loader.batch_sampler).get("batch_size"),
            )
            _tell(run, "threads", self._torch.get_num_threads())
