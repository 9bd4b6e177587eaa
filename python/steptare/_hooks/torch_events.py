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
from steptare._hooks.taps import make_tap, never_called, take_up

Event = Literal[
    "module call",
    "compiled call",
    "compiled forward",
    "backward",
    "grad",
    "optimizer made",
    "update",
    "loader made",
    "loader pass",
]

_DYNAMO = "torch._dynamo.eval_frame"
_taps = collections.defaultdict[Event, list[_core.Tap]](list)


def listen(torch: Any, tap: _core.Tap, *events: Event) -> _core.Tap:
    """The tap also gets the compiled functions and the optimisers that are made later."""
    optimizer, loader = torch.optim.Optimizer, torch.utils.data.DataLoader
    fixed = {
        "module call": [torch.nn.Module._wrapped_call_impl],
        "backward": [torch.autograd.backward],
        "grad": [torch.autograd.grad],
        "optimizer made": [optimizer.__init__, optimizer.__setstate__],
        # It is called for each attribute. A subclass need not call its base's `__init__`.
        "loader made": [loader.__setattr__],
        "loader pass": [loader.__iter__, *_own_passes(loader)],
    }
    for event in events:
        _taps[event].append(tap)
        if event == "module call":
            tap.steps_aside = True
        elif event == "update":
            _follow_optimizers(torch)
        elif event == "loader pass":
            _follow_loaders(torch)
        elif event.startswith("compiled"):
            imports.when_imported(_DYNAMO, _follow_compiling)
        for function in fixed.get(event) or (overrides(optimizer, "step") if event == "update" else _compiled_so_far()):
            if not tap.attach(function):
                raise TypeError(f"the calls of {function!r} cannot be watched")
    return tap


def overrides(kind: type, name: str) -> Iterator[Any]:
    """The method of this class, and of each below it."""
    if inspect.isfunction(method := getattr(kind, name, None)):
        yield method
    for below in kind.__subclasses__():
        yield from overrides(below, name)


def _own_passes(kind: type) -> list[object]:
    """Each `__iter__` that makes its iterator itself. One that calls its base's is seen there."""
    codes = {each: each.__code__ for each in overrides(kind, "__iter__")}
    calls_base = {"super", "__iter__", "iter"}
    return [
        each
        for each, code in codes.items()
        if not code.co_flags & inspect.CO_GENERATOR and calls_base.isdisjoint(code.co_names)
    ]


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
    tap = make_tap(take_up, lambda args, *_: _attach("update", *overrides(type(args[0]), "step")))
    listen(torch, tap, "optimizer made")


@functools.cache
def _follow_loaders(torch: Any) -> None:
    def before(function: object, args: tuple[Any, ...], kwargs: object) -> None:
        if args[1] == "dataset":
            _attach("loader pass", *_own_passes(type(args[0])))

    listen(torch, make_tap(before, never_called), "loader made")


@functools.cache
def _follow_compiling(eval_frame: Any) -> None:
    def after(token: object, made: object, error: object) -> None:
        _attach("compiled call", made)
        if isinstance(made, eval_frame.OptimizedModule):
            _attach("compiled forward", *map(vars(made).get, ("forward", "_forward")))

    make_tap(take_up, after, eval_frame._TorchDynamoContext.__call__)
