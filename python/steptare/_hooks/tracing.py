"""What a run's calls do when torch.compile traces them. This uses private parts of torch._dynamo.

A call that only counts is put off until the graph has run, by the means that dynamo has for reordering logging calls.
The graph is not split, nothing is added to it, and no guard depends on the run. Where that means is missing, the call
is a graph break.
"""

import importlib
import inspect
from collections.abc import Callable
from types import CodeType
from typing import Any

from steptare import _core
from steptare._hooks import imports

# Once torch's compiler has been imported, these are torch.compiler.is_dynamo_compiling and dynamo's comptime.
active: Callable[[], bool] = bool
_at_trace_time: Any = None

# The calls that can be put off. They are native, so that making them starts no frame for dynamo to compile.
add = _core.Run._add
record = _core.Run._record
count = _core.Run._count
count_step = _core.Run._step  # Its scope is dropped at once.

_never_compiled: list[CodeType] = []


def after_graph(function: Callable[..., object], *arguments: object) -> None:
    _at_trace_time(_put_off)


def leave_graph() -> None:
    """For what must be timed where it stands. It returns, and nothing is timed, only under fullgraph=True."""
    _at_trace_time(_break_if_allowed)


def _translator(context: Any) -> Any:
    return context._i_will_not_complain_if_bc_breaks_InstructionTranslator()


def _put_off(context: Any) -> None:
    try:
        translator = _translator(context)
        graph, variables = translator.output, translator.symbolic_locals
        function, (run, *values) = variables["function"], variables["arguments"].items
        calls = graph.root_tx.debug_locals
        if graph.export:
            return
        # What is made inside activation checkpointing or torch.cond cannot be handed out of it.
        if graph.current_tracer.parent is None or all(value.source or value.is_python_constant() for value in values):
            calls.append((function, [run, *values]))
            return
    except (AttributeError, KeyError):
        pass
    _break_if_allowed(context)


def _break_if_allowed(context: Any) -> None:
    graph = getattr(_translator(context), "output", None)
    whole = getattr(getattr(graph, "root_tx", None), "one_graph", False)
    if not whole and getattr(getattr(graph, "current_tracer", None), "parent", None) is None:
        context.graph_break("Steptare times this outside the graph")
    _core.log("warning", "a Steptare call is ignored, since torch.compile allows no graph break there: move it outside")


def _install(dynamo: Any) -> None:
    global active, _at_trace_time
    torch = importlib.import_module("torch")
    frames = torch._C._dynamo.eval_frame
    _at_trace_time = importlib.import_module("torch._dynamo.comptime").comptime
    active = torch.compiler.is_dynamo_compiling
    _core.set_frame_hook_setter(frames.set_eval_frame)
    while _never_compiled:
        code = _never_compiled.pop()
        if hasattr(frames, "set_code_exec_strategy"):
            skip = frames._FrameAction.SKIP
            frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))
        else:
            frames.skip_code(code)


def never_compile(*classes: type) -> None:
    """After a graph break, dynamo would compile each method that is called as a function of its own."""
    _never_compiled.extend(
        member.__code__ for each in classes for member in vars(each).values() if inspect.isfunction(member)
    )


never_compile(imports._Finder, imports._Loader)


def prepare() -> None:
    if active is bool:
        imports.when_imported("torch._dynamo", _install)
