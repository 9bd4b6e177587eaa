"""flops="auto": counts each outermost call that records gradients, and books it when a backward follows."""

import contextlib
import functools
import sys
import time
import traceback
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from steptare import _core
from steptare._flops.shapes import Shapes, describe
from steptare._hooks import faults, imports
from steptare._hooks.by_identity import ByIdentity
from steptare._hooks.faults import warn
from steptare._hooks.listeners import Listeners
from steptare._hooks.taps import make_tap, never_called, take_up
from steptare._hooks.torch_events import listen

# Counting stops once it has taken this many seconds, and this share of the time.
_LEAST_BUDGET, _MOST_SHARE = 60, 0.05
_REMEDY = "give the FLOPs with run.add(flops=n)"

_listeners = Listeners()


@dataclass(eq=False)
class _Model:
    # A few of its weights, to notice when some are frozen or thawed.
    weights: list[weakref.ref[Any]]
    shapes: Shapes = field(default_factory=Shapes)
    failure: str = ""
    doubt: str = ""


@dataclass(eq=False)
class _Call:
    """Kept by the call's graph, so it is gone if that is dropped with no backward."""

    flops: float
    doubt: str = ""


class _Calls:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._models = ByIdentity[_Model]()
        self._open: list[weakref.ref[_Call]] = []
        self._hidden: list[_Call] = []
        self._began = time.monotonic()
        self._spent = 0.0
        listen(torch, _listeners.control(make_tap(self._before, self._after)), "module call", "compiled call")
        listen(torch, _listeners.control(make_tap(self._before_backward, never_called)), "backward", "grad")
        listen(torch, _listeners.control(make_tap(take_up, self._after_making)), "optimizer made")

    def _after_making(self, token: object, result: object, error: object) -> None:
        """A new training may have another model in the same object."""
        self._models = ByIdentity[_Model]()

    def _is_a_wrapper(self, module: Any) -> bool:
        """The call that matters comes inside. Under DDP, Lightning puts its whole step in the place of `forward`."""
        if isinstance(module, self._torch.nn.parallel.DistributedDataParallel) or hasattr(module, "zero_optimization"):
            return True
        return "forward" in vars(module) and hasattr(module, "training_step")

    def _before(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call | bool | None:
        torch = self._torch
        is_module = function is torch.nn.Module._wrapped_call_impl
        if not (runs := _listeners.on_this_thread()) or torch._C._is_tracing() or torch.compiler.is_compiling():
            return None
        # Checkpointing calls layers again inside backward.
        if torch._C._current_graph_task_id() != -1 or torch.is_inference_mode_enabled():
            return False
        if not torch.is_grad_enabled() and torch._C._is_fwd_grad_enabled():
            return False
        called, args = (args[0], args[1:]) if is_module else (function, args)
        if is_module and self._is_a_wrapper(called):
            return None
        if (model := self._models.get(called)) is None:
            weights = list(called.parameters()) if is_module else []
            some = weights[:: len(weights) // 16 + 1] + weights[-1:]
            model = self._models.put(called, _Model(list(map(weakref.ref, some))))
            if self._is_inside_an_unseen_call():
                model.doubt = "`forward` was called directly, so the FLOPs outside the model's layers are left out"
        if is_module and not model.weights:
            return None
        thawed = tuple(getattr(each(), "requires_grad", False) for each in model.weights)
        shape: Hashable = describe(torch, (args, kwargs)), str(thawed), str(getattr(called, "training", ""))
        try:
            flops = model.shapes.flops(shape, lambda: self._count(runs, model, called, args, kwargs))
        except Exception as error:
            faults.pass_on(error)
            if not model.failure:
                model.failure = f"{type(error).__name__}: {error}".partition("\n")[0]
                warn(f"the FLOPs of {_name(called)} cannot be counted ({model.failure}): {_REMEDY}")
            return _Call(0, f"the FLOPs of {_name(called)} could not always be counted")
        return _Call(flops, model.doubt)

    def _is_inside_an_unseen_call(self) -> bool:
        callers = (frame for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_code.co_name == "forward")
        owners = (frame.f_locals.get("self") for frame in callers)
        return any(isinstance(each, self._torch.nn.Module) and not self._is_a_wrapper(each) for each in owners)

    def _count(self, runs: list[Any], model: _Model, *call: Any) -> float:
        if model.failure:
            raise TypeError(model.failure)
        if self._spent > max(_LEAST_BUDGET, _MOST_SHARE * (time.monotonic() - self._began)):
            raise TimeoutError("its inputs have so many shapes that counting takes too long")
        if self._torch._C._are_functorch_transforms_active():
            raise TypeError("it is called inside a transform of torch.func")
        if self._torch.cuda.is_initialized() and self._torch.cuda.is_current_stream_capturing():
            raise TypeError("it is captured in a CUDA graph, whose replays cannot be seen")
        with contextlib.ExitStack() as stack:
            for run in runs:
                stack.callback(run._preparing().close)
            began = time.monotonic()
            try:
                from steptare._flops.counting import count

                return count(*call)
            finally:
                self._spent += time.monotonic() - began

    def _after(self, call: _Call | bool, output: object, error: object) -> None:
        if not isinstance(call, _Call) or error is not None:
            return
        leaves = self._torch.utils._pytree.tree_leaves(output)
        nodes = [each.grad_fn for each in leaves if isinstance(each, self._torch.Tensor) and each.grad_fn is not None]
        for node in nodes:
            node.metadata.setdefault("steptare", []).append(call)
        # What it returns may be an object that hides its graph, or get its graph from a custom function around it.
        if not nodes and (not self._torch.is_grad_enabled() or not all(map(self._is_plain, leaves))):
            self._hidden.append(call)
        elif nodes:
            self._open = [each for each in self._open if each() is not None] if len(self._open) > 4096 else self._open
            self._open.append(weakref.ref(call))

    def _is_plain(self, value: object) -> bool:
        return value is None or isinstance(value, self._torch.Tensor | int | float | str)

    def _before_backward(self, function: object, args: object, kwargs: object) -> None:
        if not (runs := _listeners.on_this_thread()):
            return
        calls = [*filter(None, (each() for each in self._open)), *self._hidden]
        self._open, self._hidden = [], []
        flops = sum(call.flops for call in calls)
        for run in runs:
            run._add_counted_flops(flops)
            if flops > 0:
                run._has_counted_flops = True
            for doubt in {call.doubt for call in calls if call.doubt and run._has_counted_flops}:
                run._doubt_flops(f"{doubt}. To settle it, {_REMEDY}")


def _name(called: object) -> str:
    return str(getattr(called, "__name__", type(called).__name__))


@functools.cache
def _install(torch: Any) -> None:
    _Calls(torch)


def watch(run: _core.Run) -> Callable[[], object]:
    imports.when_imported("torch", _install)
    return _listeners.add(run)
