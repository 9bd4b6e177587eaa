"""Has torch run compiled code eagerly in the steps for which trainer/eager_trial.h asks that.

It reads the private `eval_frame._stance`, to leave a stance of the job's alone. Without it nothing is compared.
"""

import dataclasses
import functools
import os
import sys
import threading
import weakref
from typing import Any

from steptare import _core
from steptare._hooks.faults import guarded, warn
from steptare._hooks.imports import when_imported
from steptare._hooks.taps import make_tap
from steptare._hooks.torch_events import listen


class Trial:
    """One at a time in a process, as torch's stance is."""

    current: "Trial | None" = None

    def __init__(self, run: Any) -> None:
        self._run, self._process = weakref.ref(run), os.getpid()
        self.schedule, self.now = _core.EagerTrial(run), run._compiles().now
        self._is_eager = False
        if Trial.current is not None:
            Trial.current.end()
        Trial.current = self
        when_imported("torch._dynamo", _enable)

    def is_eager(self, dynamo: Any) -> bool:
        """A backward that computes a block again, on whatever thread, follows the forward."""
        run = self._run()
        if run is None or self._process != os.getpid():
            return False
        if getattr(getattr(dynamo.eval_frame, "_stance", None), "stance", None) != "default":
            warn("against_eager stops: the job uses torch.compiler.set_stance, or that setting cannot be read")
            self.end()
        elif sys.modules["torch"]._C._current_graph_task_id() < 0:
            if not run._is_on_loop_thread() or _is_capturing():
                return False
            self._is_eager = self.schedule.before_call()
            if self.schedule.is_over:
                self.end()
        return self._is_eager

    @guarded
    def end(self) -> None:
        self._is_eager = False
        if Trial.current is self:
            Trial.current = None
            for tap in _taps:
                tap.enabled = False
            # A run that makes way for another, or only starts workers, has nothing to be told.
            if (run := self._run()) is None or any(each.steps for each in run._snapshot().prefixes.values()):
                self.schedule.end()


def _is_capturing() -> bool:
    cuda = sys.modules["torch"].cuda
    return bool(cuda.is_initialized() and cuda.is_current_stream_capturing())


@dataclasses.dataclass
class _Call:
    trial: Trial
    start: float
    stance: Any = None
    wrapped: object = None
    end: float | None = None  # Of the wrapped function.


_taps: list[_core.Tap] = []


def _enable(dynamo: Any) -> None:
    _tap(dynamo).enabled = Trial.current is not None


@functools.cache
def _tap(dynamo: Any) -> _core.Tap:
    torch = sys.modules["torch"]

    def before(function: Any, args: object, kwargs: object) -> _Call | None:
        if (trial := Trial.current) is None or torch.compiler.is_compiling():
            return None
        call = _Call(trial, trial.now())
        if trial.is_eager(dynamo):
            call.wrapped = function._torchdynamo_orig_callable
            inside.attach(call.wrapped)
            eager_calls[threading.get_ident()] = call
            call.stance = torch.compiler.set_stance("force_eager")  # Last, so that no fault leaves it set.
        else:
            trial.schedule.discount(trial.now() - call.start)
        return call

    def before_wrapped(function: object, args: object, kwargs: object) -> _Call | None:
        if (call := eager_calls.pop(threading.get_ident(), None)) is not None:
            call.trial.schedule.discount(call.trial.now() - call.start)
        return call

    def after_wrapped(call: _Call, result: object, error: object) -> None:
        call.end = call.trial.now()

    def after(call: _Call, result: object, error: object) -> None:
        if call.stance is not None:
            call.stance.__exit__(None, None, None)
            eager_calls.pop(threading.get_ident(), None)
            inside.detach(call.wrapped)
            call.trial.schedule.discount(0 if call.end is None else call.trial.now() - call.end)

    # An eager call still passes through torch's wrapper, which is no small part of a tiny model's step.
    eager_calls: dict[int, _Call] = {}
    inside = make_tap(before_wrapped, after_wrapped)
    _taps.append(listen(torch, make_tap(before, after), "compiled call", "compiled forward"))
    return _taps[0]
