"""Runs torch's profiler for a few steps, on request, and gives way to the job's own.

It uses private parts of torch: `Module._call_impl`, `_RecordFunctionFast` and `profile._prepare_trace`. Where one is
missing, the fault is logged and the job goes on without a profile.
"""

import contextlib
import functools
import gc
import os
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from steptare._hooks.faults import guarded, warn
from steptare._hooks.imports import when_imported
from steptare._hooks.taps import make_tap, never_called, take_up
from steptare._hooks.torch_events import listen
from steptare._watchers.profile_sums import MODULE, sums_of


class Request:
    """One at a time in a process, as torch's profiler is."""

    current: "Request | None" = None

    def __init__(self, run: Any, steps: int, after: int) -> None:
        self._run, self._steps = weakref.ref(run), steps
        self._first = run._snapshot().global_step + after
        self._process = os.getpid()
        self._profiler: Any = None
        self._thread = 0
        self._names: dict[int, str] = {}
        self._marks: list[Any] = []
        if Request.current is not None:
            Request.current.end()
        Request.current = self
        when_imported("torch", _enable)

    def after_update(self, torch: Any) -> None:
        run = self._run()
        if run is None or self._process != os.getpid():
            return self._leave()
        if not run._is_on_loop_thread():
            return
        step = run._snapshot().global_step
        if self._profiler is None and step >= self._first:
            self._first = step
            with _as_tare(run):
                self._start(torch)
        elif self._profiler is not None and step >= self._first + self._steps:
            self.end()

    def _start(self, torch: Any) -> None:
        kind = torch.autograd.profiler.profile
        # One with a schedule is not enabled yet while it warms up.
        if torch.autograd._profiler_enabled() or any(
            isinstance(each, kind) and each.entered and each.kineto_results is None for each in gc.get_referrers(kind)
        ):
            warn("no profile is taken, because the job's own profiler is on")
            return self._leave()
        Request.current = None  # If it fails, it is not tried again.
        device = next((name for name in ("cuda", "xpu") if getattr(torch, name).is_initialized()), None)
        self._profiler, self._thread = kind(use_device=device, use_kineto=True).__enter__(), threading.get_ident()
        Request.current = self
        _taps_of(torch).modules.enabled = True

    def mark(self, torch: Any, module: Any) -> Any:
        if threading.get_ident() != self._thread or torch.compiler.is_compiling():
            return None
        if id(module) not in self._names:
            for name, each in module.named_modules():
                self._names.setdefault(id(each), f"{name} ({type(each).__name__})" if name else type(each).__name__)
        self._marks.append(mark := torch._C._profiler._RecordFunctionFast(MODULE + self._names[id(module)]))
        mark.__enter__()
        return self, mark

    def unmark(self, mark: Any) -> None:
        if self._marks and self._marks[-1] is mark:
            self._marks.pop().__exit__(None, None, None)

    @guarded
    def end(self) -> None:
        """Only the thread that started torch's profiler can stop it."""
        if (
            Request.current is not self
            or self._process != os.getpid()
            or self._thread not in (0, threading.get_ident())
        ):
            return
        self._leave()
        profiler, self._profiler, run = self._profiler, None, self._run()
        if profiler is None:
            return warn(
                f"no profile was taken: it was waiting for a torch optimiser's step(), from step {self._first} on"
            )
        with _as_tare(run) as tables:
            while self._marks:
                self.unmark(self._marks[-1])
            profiler.__exit__(None, None, None)
            if run is not None and (steps := run._snapshot().global_step - self._first) > 0:
                tables += sums_of(profiler.function_events, steps)
            del profiler

    def _leave(self) -> None:
        Request.current = None
        for taps in _made:
            taps.updates.enabled = taps.modules.enabled = False


@contextlib.contextmanager
def _as_tare(run: Any) -> Iterator[list[dict[str, float]]]:
    """What is put into the list is kept as the profile."""
    tables: list[dict[str, float]] = []
    if run is None:
        yield tables
        return
    scope, start = run._preparing(), run._elapsed()
    try:
        yield tables
    finally:
        run._note_profile(tables, run._elapsed() - start)
        scope.close()


def _enable(torch: Any) -> None:
    _taps_of(torch).updates.enabled = Request.current is not None


_made: list["_Taps"] = []


class _Taps:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self.updates = listen(torch, make_tap(take_up, self._after_update), "update")
        self.modules = make_tap(self._before_module, self._after_module, torch.nn.Module._call_impl)
        self.modules.sees_inner_calls, self.modules.enabled = True, False
        profiler = torch.autograd.profiler
        starts = profiler.profile._prepare_trace, profiler.emit_nvtx.__enter__, profiler.emit_itt.__enter__
        make_tap(self._give_way, never_called, *starts, torch.autograd.profiler_legacy.profile.__enter__)
        _made.append(self)

    def _after_update(self, token: object, result: object, error: object) -> None:
        if Request.current is not None and error is None:
            Request.current.after_update(self._torch)

    def _before_module(self, function: object, args: tuple[Any, ...], kwargs: object) -> Any:
        return Request.current and Request.current.mark(self._torch, args[0])

    def _after_module(self, token: tuple[Request, Any], result: object, error: object) -> None:
        token[0].unmark(token[1])

    def _give_way(self, function: object, args: object, kwargs: object) -> None:
        if (request := Request.current) is not None and request._profiler is not None:
            warn("the profile ends early, because the job starts its own profiler")
            request.end()


_taps_of = functools.cache(_Taps)
