"""The JAX detector, on jax.monitoring. Tracing, lowering and XLA's compile are a span each.

JAX signals the start of a stage as a scalar and its end as a duration, so spans are live. A version that signals only
the end has them reported after the fact.

JAX also signals tracing when it only looks a trace up, as it does in every step of a `grad` outside a `jit`. So tracing
counts only once it has started another stage, as its first jax.numpy call does, or has taken longer than a look-up.
"""

import importlib
import re
import sys
import threading
from collections.abc import Callable
from typing import Any

from steptare import _core
from steptare._detectors import jax_arguments, jax_cache, remnants
from steptare._detectors.detector import Detector
from steptare._hooks import faults, imports
from steptare._hooks.taps import make_tap, take_up

detector = Detector("jax", "jax")

_LONGEST_LOOK_UP = 0.002
_TRACE = "/jax/core/compile/jaxpr_trace_duration"
_COMPILE = "/jax/core/compile/backend_compile_duration"
# Each with its name in the log, and the name that it shares with other compilers' stages.
_STAGES = {
    _TRACE: ("tracing", "tracing"),
    "/jax/core/compile/jaxpr_to_mlir_module_duration": ("lowering", "lowering"),
    _COMPILE: ("XLA", "building kernels"),
}

_installed = False


class _Thread(threading.local):
    """Stages nest, as when a traced function calls another. The outermost makes the span."""

    def __init__(self) -> None:
        self.open: list[str] = []
        self.spans: list[_core.CompileSpan] = []
        self.undecided: list[tuple[_core.CompileSink, float]] = []  # When tracing, or a look-up, began.
        self.function = ""
        self.reason = "", ""  # The function that was traced last, and why.


_thread = _Thread()


def _on_start(event: str, value: object, **labels: object) -> None:
    if event not in _STAGES:
        return
    with detector.guarded():
        if not _thread.open:
            _thread.function = _plain_name(labels)
        if not _thread.open and event == _TRACE:
            _thread.undecided = [(sink, sink.now()) for sink in tuple(detector.sinks)]
        elif not _thread.open or _thread.undecided:
            stage = _STAGES[_thread.open[0] if _thread.open else event][1]
            _thread.spans = detector.begin(uses_cache=False)
            while _thread.undecided:
                sink, start = _thread.undecided.pop()
                sink.report(detector.backend, start, sink.now())
            _note(stage=stage, function=_thread.function)
        _thread.open.append(event)
        if event == _COMPILE:
            jax_cache.begin()
            if detector.keepers:
                detector.fill_cache(_thread.spans)
                _note(stage=_STAGES[event][1])


def _plain_name(labels: dict[str, object]) -> str:
    return re.sub(r"^p?jit\((.*)\)$", r"\1", str(labels.get("fun_name", "a function")))


def _note(**note: Any) -> None:
    for span in _thread.spans:
        span.note(**note)


def _on_end(event: str, seconds: float, **labels: object) -> None:
    if event not in _STAGES:
        return
    with detector.guarded():
        if event in _thread.open:
            while _thread.open.pop() != event:
                pass
            unbooked, _thread.undecided = _thread.undecided, []
        else:
            unbooked = [(sink, sink.now() - max(seconds, 0)) for sink in tuple(detector.sinks)]
        unbooked = [
            (sink, start) for sink, start in unbooked if event != _TRACE or sink.now() - start > _LONGEST_LOOK_UP
        ]
        ending, name = [] if _thread.open else _thread.spans, _plain_name(labels)
        details: dict[str, Any] = {"function": f"{labels.get('fun_name', 'a function')} ({_STAGES[event][0]})"}
        if not _thread.open:
            _thread.spans = []
        if event == _TRACE and (ending or unbooked):
            with detector.guarded():
                _thread.reason = name, jax_arguments.why_traced(sys._getframe(1))
        if _thread.reason[0] == name:
            details["reason"] = _thread.reason[1]
        if event == _COMPILE and detector.sinks:
            _thread.reason = "", ""
            with detector.guarded():
                details["cache_hit"], note = jax_cache.end(name, seconds, detector.cache_differs)
                for span in ending or _thread.spans:
                    span.note(**note)
        for sink, start in unbooked:
            sink.report(detector.backend, start, sink.now(), **details, stage=_STAGES[event][1], under=name)
        for span in ending:
            span.end(**details)


def _listen(monitoring: Any) -> None:
    monitoring.register_event_duration_secs_listener(_on_end)
    monitoring.register_event_listener(jax_cache.on_event)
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
        detector.degrade("off", f"jax.monitoring cannot be used in this version of JAX ({error!r})")
        return
    try:
        private = importlib.import_module("jax._src.monitoring")
        make_tap(take_up, after_clearing, monitoring.clear_event_listeners)
        constants = vars(importlib.import_module("jax._src.dispatch")).values()
        known = _STAGES.keys() <= {value for value in constants if isinstance(value, str)}
    except Exception as error:
        faults.pass_on(error)
        known = False
    # What lies between lowering and XLA's compile, and around them.
    for path in ("_src.pjit._resolve_and_lower", "_src.interpreters.pxla.MeshComputation.compile"):
        remnants.watch(detector, jax, path, lambda result, has_compiled: has_compiled)
    imports.when_imported("jax._src.cache_key", jax_cache.hook)
    if not known:
        detector.degrade("partial", "this version of JAX may use other names for its compile events")
    elif not hasattr(monitoring, "register_scalar_listener"):
        detector.degrade("partial", "this version of JAX reports a compile only when it is over")


def watch(run: _core.Run) -> Callable[[], object]:
    if not detector.sinks:
        jax_arguments.latest.clear()  # Traces may have gone unseen.
    stop = detector.add(run)
    imports.when_imported("jax", _install)
    return stop
