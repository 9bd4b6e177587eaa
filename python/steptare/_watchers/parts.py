"""Puts the native taps of python/binding/parts.cc on torch's functions, and on the garbage collector."""

import functools
import gc
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from steptare import _core
from steptare._hooks import compiled_functions
from steptare._hooks.imports import when_imported
from steptare._hooks.listeners import Listeners
from steptare._hooks.taps import make_tap, never_called, take_up

_COLLECTIVES = [
    "all_reduce",
    "all_reduce_coalesced",
    "all_gather",
    "all_gather_into_tensor",
    "all_gather_single",
    "all_gather_object",
    "all_to_all",
    "all_to_all_single",
    "barrier",
    "monitored_barrier",
    "broadcast",
    "broadcast_object_list",
    "gather",
    "gather_object",
    "recv",
    "reduce",
    "reduce_scatter",
    "reduce_scatter_tensor",
    "reduce_scatter_single",
    "scatter",
    "scatter_object_list",
    "send",
]

_listeners = Listeners()


def watch(run: _core.Run) -> Callable[[], None]:
    remove = _listeners.add(run)
    run._find_parts(True)
    if _core.on_collection not in gc.callbacks:
        gc.callbacks.append(_core.on_collection)
    when_imported("torch", _watch_torch)

    def stop() -> None:
        remove()
        if not _listeners.runs() and _core.on_collection in gc.callbacks:
            gc.callbacks.remove(_core.on_collection)

    return stop


def optimizer_steps(kind: type) -> Iterator[object]:
    """The `step` of this class, and of each below it."""
    if inspect.isfunction(step := getattr(kind, "step", None)):
        yield step
    for below in kind.__subclasses__():
        yield from optimizer_steps(below)


@functools.cache
def _watch_torch(torch: Any) -> None:
    taps = {name: _listeners.control(tap) for name, tap in _core.make_part_taps().items()}
    taps["model"].attach(torch.nn.Module._wrapped_call_impl)
    compiled_functions.watch(taps["model"])
    taps["backward"].attach(torch.autograd.backward)
    taps["backward"].attach(torch.autograd.grad)
    taps["move"].attach(inspect.getattr_static(torch.Tensor, "to"))
    for name in ("cuda", "xpu"):
        taps["transfer"].attach(inspect.getattr_static(torch.Tensor, name, None))

    def watch_steps(kind: type) -> None:
        for step in optimizer_steps(kind):
            taps["optimizer"].attach(step)

    optimizer = torch.optim.Optimizer
    watch_steps(optimizer)
    make_tap(take_up, lambda args, *_: watch_steps(type(args[0])), optimizer.__init__, optimizer.__setstate__)
    if torch.distributed.is_available():
        _watch_collectives(torch, taps["communication"])


def _watch_collectives(torch: Any, tap: _core.Tap) -> None:
    functions = [getattr(torch.distributed, name, None) for name in _COLLECTIVES]
    functions.append(getattr(inspect.getattr_static(torch.distributed.Work, "wait"), "__func__", None))
    parallel = torch.nn.parallel.DistributedDataParallel
    functions.append(getattr(parallel, "_distributed_broadcast_coalesced", None))
    for function in filter(None, functions):
        tap.attach(function)
    if torch.distributed.is_initialized():
        _core.watch_reducer()
    else:
        make_tap(lambda *_: _core.watch_reducer(), never_called, parallel.__init__)
