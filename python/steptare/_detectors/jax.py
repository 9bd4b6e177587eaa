"""The JAX detector, on jax.monitoring. Tracing, lowering and XLA's compile are a span each.

JAX signals the start of a stage as a scalar and its end as a duration, so spans are live. A version that signals only
the end has them reported after the fact.

JAX also signals tracing when it only looks a trace up, as it does in every step of a `grad` outside a `jit`. So tracing
counts only once it has started another stage, as its first jax.numpy call does, or has taken longer than a look-up.
"""

import importlib
import threading
from collections.abc import Callable
from typing import Any

from steptare import _core
from steptare._detectors.detector import Detector
from steptare._hooks import faults, imports
from steptare._hooks.taps import make_tap, take_up

detector = Detector("jax", "jax")

_LONGEST_LOOK_UP = 0.002
_TRACE = "/jax/core/compile/jaxpr_trace_duration"
_COMPILE = "/jax/core/compile/backend_compile_duration"
_STAGES = {
    _TRACE: "tracing",
    "/jax/core/compile/jaxpr_to_mlir_module_duration": "lowering",
    _COMPILE: "XLA",
}
_CACHE_HIT = "/jax/compilation_cache/cache_hits"

_installed = False


class _Thread(threading.local):
    """Stages nest, as when a traced function calls another. The outermost makes the span."""

    def __init__(self) -> None:
        self.open: list[str] = []
        self.spans: list[_core.CompileSpan] = []
        self.undecided: list[tuple[_core.CompileSink, float]] = []  # When tracing, or a look-up, began.
        self.cache_hit = False


_thread = _Thread()


def _on_start(event: str, value: object, **_: object) -> None:
    if event in _STAGES:
        with detector.guarded():
            if not _thread.open and event == _TRACE:
                _thread.undecided = [(sink, sink.now()) for sink in tuple(detector.sinks)]
            elif not _thread.open or _thread.undecided:
                _thread.spans = detector.begin()
                while _thread.undecided:
                    sink, start = _thread.undecided.pop()
                    sink.report(detector.backend, start, sink.now())
            _thread.open.append(event)


def _on_event(event: str, **_: object) -> None:
    if event == _CACHE_HIT:
        _thread.cache_hit = True


def _on_end(event: str, seconds: float, **labels: object) -> None:
    if event not in _STAGES:
        return
    with detector.guarded():
        function = f"{labels.get('fun_name', 'a function')} ({_STAGES[event]})"
        cache_hit = _thread.cache_hit if event == _COMPILE else None
        _thread.cache_hit = False
        if event in _thread.open:
            while _thread.open.pop() != event:
                pass
            unbooked, _thread.undecided = _thread.undecided, []
        else:
            unbooked = [(sink, sink.now() - max(seconds, 0)) for sink in tuple(detector.sinks)]
        for sink, start in unbooked:
            if event != _TRACE or sink.now() - start > _LONGEST_LOOK_UP:
                sink.report(detector.backend, start, sink.now(), function=function, cache_hit=cache_hit)
        while _thread.spans and not _thread.open:
            _thread.spans.pop().end(function=function, cache_hit=cache_hit)


def _listen(monitoring: Any) -> None:
    monitoring.register_event_duration_secs_listener(_on_end)
    monitoring.register_event_listener(_on_event)
    if hasattr(monitoring, "register_scalar_listener"):
        monitoring.register_scalar_listener(_on_start)


def _install(jax: Any) -> None:
    global _installed
    if _installed:
        return
    _installed = True

    def after_clearing(token: object, result: object, error: object) -> None:
        # Some versions leave the scalar listeners, and a stage must start only once.
        if _on_start in getattr(private, "get_scalar_listeners", list)():
            private._scalar_listeners.remove(_on_start)
        _listen(monitoring)

    try:
        monitoring = importlib.import_module("jax.monitoring")
        _listen(monitoring)
    except Exception as error:
        faults.pass_on(error)
        detector.degrade("off", f"this version of JAX has no jax.monitoring that we know ({error!r})")
        return
    try:
        private = importlib.import_module("jax._src.monitoring")
        make_tap(take_up, after_clearing, monitoring.clear_event_listeners)
        constants = vars(importlib.import_module("jax._src.dispatch")).values()
        known = _STAGES.keys() <= {value for value in constants if isinstance(value, str)}
    except Exception as error:
        faults.pass_on(error)
        known = False
    if not known:
        detector.degrade("partial", "this version of JAX may not name its events as we expect")
    elif not hasattr(monitoring, "register_scalar_listener"):
        detector.degrade("partial", "this version of JAX tells of a compile only when it is over")


def watch(run: _core.Run) -> Callable[[], object]:
    stop = detector.add(run)
    imports.when_imported("jax", _install)
    return stop
