"""The one observer of torch: it knows which of torch's functions mean what, and puts each listener's tap on them.

Inference, parts, FLOPs and the set-up all listen here. For compiled functions it uses private parts of torch._dynamo.
"""

import collections
import functools
import gc
import inspect
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any, Literal

from steptare import _core
from steptare._hooks import imports
from steptare._hooks.taps import make_tap, take_up

type Event = Literal["module call", "compiled call", "backward", "grad", "optimizer made", "update", "loader pass"]

_DYNAMO = "torch._dynamo.eval_frame"
_taps = collections.defaultdict[Event, list[_core.Tap]](list)


def listen(torch: Any, tap: _core.Tap, *events: Event) -> _core.Tap:
    """The tap also gets the compiled functions and the optimisers that are made later."""
    optimizer = torch.optim.Optimizer
    fixed = {
        "module call": [torch.nn.Module._wrapped_call_impl],
        "backward": [torch.autograd.backward],
        "grad": [torch.autograd.grad],
        "optimizer made": [optimizer.__init__, optimizer.__setstate__],
        "loader pass": [torch.utils.data.DataLoader.__iter__],
    }
    for event in events:
        _taps[event].append(tap)
        if event == "update":
            _follow_optimizers(torch)
        elif event == "compiled call":
            imports.when_imported(_DYNAMO, _follow_compiling)
        for function in fixed.get(event) or (_steps(optimizer) if event == "update" else _compiled_so_far()):
            if not tap.attach(function):
                raise TypeError(f"the calls of {function!r} cannot be watched")
    return tap


def _steps(kind: type) -> Iterator[object]:
    """The `step` of this class, and of each below it."""
    if inspect.isfunction(step := getattr(kind, "step", None)):
        yield step
    for below in kind.__subclasses__():
        yield from _steps(below)


def optimizers_so_far(torch: Any) -> list[Any]:
    kinds = [torch.optim.Optimizer]
    for kind in kinds:
        kinds += kind.__subclasses__()
    return [each for each in gc.get_referrers(*kinds) if type(each) in kinds and "param_groups" in vars(each)]


def _compiled_so_far() -> list[object]:
    if (eval_frame := sys.modules.get(_DYNAMO)) is None:
        return []
    inner = eval_frame._TorchDynamoContext.__call__.__code__.co_consts
    holders = gc.get_referrers(*(each for each in inner if isinstance(each, CodeType)))
    return [each for each in holders if inspect.isfunction(each) and "_torchdynamo_orig_callable" in vars(each)]


def _attach(event: Event, *functions: object) -> None:
    for tap in _taps[event]:
        for function in filter(inspect.isfunction, functions):
            tap.attach(function)


@functools.cache
def _follow_optimizers(torch: Any) -> None:
    listen(torch, make_tap(take_up, lambda args, *_: _attach("update", *_steps(type(args[0])))), "optimizer made")


@functools.cache
def _follow_compiling(eval_frame: Any) -> None:
    make_tap(take_up, lambda _, made, error: _attach("compiled call", made), eval_frame._TorchDynamoContext.__call__)
