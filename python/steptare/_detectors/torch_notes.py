"""Gathers what is known of each compile of torch.compile, for its span. The other torch_* files read it."""

import functools
import sys
import threading
import types
from collections.abc import Callable
from typing import Any

from steptare import _core
from steptare._detectors import torch_cache, torch_frames, torch_limit, torch_stages
from steptare._detectors.detector import Detector
from steptare._hooks import faults, imports
from steptare._hooks.taps import make_tap, never_called, take_up


class _Thread(threading.local):
    stage = ""
    use: torch_cache.Use | None = None
    breaks = 0
    given_up: tuple[str, str] | None = None


class Notes:
    def __init__(self, detector: Detector, spans: Callable[[], list[_core.CompileSpan]]) -> None:
        self._detector = detector
        self._spans = spans  # Of the calling thread.
        self._thread = _Thread()
        self._frames: dict[str, torch_frames.Frame] = {}  # By compile, so that a backward is named after its forward.
        self.limit = torch_limit.Limit(detector)

    def install(self, utils: Any) -> None:
        for module, hook, what in (
            (utils.__name__, lambda module: torch_stages.hook(module, self._set_stage), "the stages of a compile"),
            ("torch._dynamo.output_graph", self._hook_graphs, "the repeated blocks of a compiled model"),
            ("torch._dynamo.symbolic_convert", self._hook_tracing, "why a function is left uncompiled"),
            ("torch._inductor.codecache", torch_cache.hook_keys, "why the compile cache was missed"),
            ("torch._inductor.cpp_builder", torch_cache.hook_builds, "whether kernels came from the cache"),
        ):
            imports.when_imported(module, functools.partial(_try, hook, what))

    def _note(self, **note: Any) -> None:
        for span in self._spans():
            span.note(**note)

    def _set_stage(self, stage: str) -> None:
        if stage != self._thread.stage:
            self._thread.stage = stage
            self._note(stage=stage)

    def _hook_graphs(self, output_graph: Any) -> bool:
        def before(function: object, args: tuple[Any, ...], kwargs: object) -> None:
            if self._spans() and (found := torch_frames.repeated_block(args[1])):
                self._note(block=found[0], copies=found[1])

        return bool(make_tap(before, never_called, output_graph.OutputGraph.call_user_compiler))

    def _hook_tracing(self, symbolic_convert: Any) -> bool:
        def after(token: object, result: object, error: Any) -> None:
            cause = error.__cause__ if type(error).__name__ == "SkipFrame" else error
            if type(cause).__name__ == "Unsupported" and getattr(cause, "real_stack", None):
                where, reason = torch_frames.graph_break(str(cause.msg), cause.real_stack)
                self._thread.given_up = where, f"{reason}, so the whole function is not compiled"

        return bool(make_tap(take_up, after, symbolic_convert.InstructionTranslator.run))

    def begin_span(self) -> None:
        self._note(stage=self._thread.stage or torch_stages.TRACING)

    def begin_frame(self, utils: Any) -> None:
        self._thread.given_up = None
        self._thread.use, self._thread.breaks = torch_cache.Use(utils), len(getattr(utils, "graph_break_reasons", ()))

    def end_frame(self, utils: Any, metrics: dict[str, Any], error: Any, caller: types.FrameType) -> dict[str, Any]:
        """Gives the details of its span."""
        compile_id = str(sys.modules["torch._guards"].CompileContext.current_compile_id())
        is_forward, at_limit = metrics.get("is_forward") is not False, torch_limit.is_reached(error)
        frame = self._frames.get(compile_id)
        if is_forward and (frame := torch_frames.describe(caller, str(metrics.get("recompile_reason") or ""))):
            self._frames[compile_id] = frame
        name, lasting_name, reason = frame or ("", "", "")
        if at_limit:
            self._note(at_limit=True)
            self.limit.reach(name, reason)
        elif is_forward:
            if caller.f_locals.get("cache_entry") is not None:
                self.limit.note_recompile()
            self._add_breaks(getattr(utils, "graph_break_reasons", [])[self._thread.breaks :])
        use, self._thread.use = self._thread.use, None
        graph = f"{lasting_name} {compile_id}"
        cache_hit, note = use.end(graph, is_forward, self._detector.cache_differs) if use else (None, {})
        self._note(**note)
        function = name if is_forward else f"backward of {name}" if name else "backward"
        return {"function": function, "reason": reason, "cache_hit": cache_hit}

    def _add_breaks(self, breaks: list[Any]) -> None:
        found = [torch_frames.graph_break(str(each.reason), each.user_stack) for each in breaks]
        if self._thread.given_up is not None:
            found = [self._thread.given_up]
        for sink in tuple(self._detector.sinks):
            for where, reason in found:
                sink.add_graph_break(where, reason)


def _try(hook: Callable[[Any], bool], what: str, module: Any) -> None:
    try:
        works = hook(module)
    except Exception as error:
        faults.pass_on(error)
        works = False
    if not works:
        faults.warn(f"with this version of torch, Steptare cannot report {what}")
