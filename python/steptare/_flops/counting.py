"""Counts the FLOPs of one call of a model and of its backward, by running the forward of its twin."""

import contextlib
import functools
import logging
import math
import random
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils import _python_dispatch, _pytree, flop_counter

from steptare._flops.twin import Twins, has_values

# What a function may not name, if it is to be run once more.
_UPDATES = frozenset(("backward", "step", "update", "zero_grad"))


def _attention(query: Any, key: Any, value: Any, *rest: object) -> int:
    """Over all pairs of positions, causal or not, as in the usual formula."""
    return int(2 * math.prod(query.shape[:-1]) * key.shape[-2] * (query.shape[-1] + value.shape[-1]))


def _recurrent(given: Any, *weights: Any) -> int:
    return int(2 * math.prod(given.shape[:-1]) * sum(each.numel() for each in weights if each.ndim == 2))


def _grouped(left: Any, right: Any, *rest: object) -> int:
    return int(2 * left.numel() * right.shape[-1])


# Those that torch's own table lacks, and where each one's two factors are.
_FORMULAS: dict[str, Callable[..., int]] = {
    "mv": lambda matrix, vector: 2 * matrix.numel(),
    "addmv": lambda bias, matrix, vector: 2 * matrix.numel(),
    "addbmm": lambda bias, left, right: _grouped(left, right),
    "_grouped_mm": _grouped,
    "mkldnn_rnn_layer": lambda given, first, second, *rest: _recurrent(given, first, second),
    "_cudnn_rnn": lambda given, weights, *rest: _recurrent(given, *weights),
    "flex_attention": _attention,
}
_WITH_A_BIAS = ("addmm", "addmv", "addbmm", "baddbmm")


class _Counter(_python_dispatch.TorchDispatchMode):
    """An operator with a twin among its operands computes nothing. The others really run, unless they would show."""

    supports_higher_order_operators = True

    def __init__(self, twins: Twins) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.flops = 0.0
        self._twins = twins

    def __torch_dispatch__(self, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = [each for each in _pytree.tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        name = func.__name__.partition(".")[0]
        packet = getattr(func, "overloadpacket", None)
        has_formula = name in _FORMULAS or packet in flop_counter.flop_registry
        if "c10d" in func.namespace:
            raise TypeError("the model communicates with other ranks in its forward pass")
        if func.namespace not in ("aten", "prim", "prims", "profiler") and not has_formula:
            raise TypeError(f"{func} has no formula for its FLOPs: see torch.utils.flop_counter.register_flop_formula")
        if any(isinstance(each, torch.nn.Parameter) and not isinstance(each, FakeTensor) for each in tensors):
            raise TypeError("the model uses weights that are not among its attributes")
        if name == "_grouped_mm" and (args[0].ndim, args[1].ndim) == (2, 3):
            result = args[0].new_empty(len(args[0]), args[1].shape[-1])  # torch's own twin refuses most types.
        else:
            result = func(*args, **kwargs) if packet is None else self._run(func, args, kwargs, tensors)
        factors = tensors[1:3] if name in _WITH_A_BIAS else tensors[:2]
        if name.startswith("_scaled_dot_product"):
            self._add(_attention(*args), args[:3])
        elif name in _FORMULAS:
            self._add(_FORMULAS[name](*args), factors)
        elif has_formula:
            self._add(flop_counter.flop_registry[packet](*args, **kwargs, out_val=result), factors)
        return result

    def _run(self, func: Any, args: Any, kwargs: Any, tensors: list[Any]) -> Any:
        twins = self._twins
        written = [
            tensor
            for index, argument in enumerate(func._schema.arguments)
            if argument.alias_info is not None and argument.alias_info.is_write
            for tensor in _pytree.tree_leaves(args[index] if index < len(args) else kwargs.get(argument.name))
            if isinstance(tensor, torch.Tensor) and not isinstance(tensor, FakeTensor)
        ]
        if any(each.untyped_storage()._cdata not in twins.storages for each in written):
            raise TypeError("the model changes a tensor that is not among its attributes")
        if any(isinstance(each, FakeTensor) for each in tensors):
            result = func(*args, **kwargs)
            return args[0] if written and written[0] is args[0] else result
        is_random = torch.Tag.nondeterministic_seeded in func.tags
        if is_random and written:
            return written[0]
        if is_random or (not tensors and func._schema.returns and func is not torch.ops.aten.arange.start_step):
            with twins.mode:
                result = func(*args, **kwargs)
            if not isinstance(result, torch.Tensor) or not has_values(result):
                return result
            if is_random:  # No generator may move. Just under 1 drops no layer.
                result = torch.full(result.shape, 0.999, device=result.device).to(result.dtype)
                twins.storages.add(result.untyped_storage()._cdata)
                return result
        result = func(*args, **kwargs)
        if all(each.alias_info is None for each in func._schema.returns) or "lift_fresh" in func.__name__:
            made = [each for each in _pytree.tree_leaves(result) if isinstance(each, torch.Tensor)]
            twins.storages.update(each.untyped_storage()._cdata for each in made if each.layout == torch.strided)
        return result

    def _add(self, flops: int, factors: Any) -> None:
        """A product's backward is the same work again for each factor that needs a gradient."""
        if torch.is_grad_enabled():
            needed = [each.requires_grad for each in factors]
        else:
            frozen = [id(each if each._base is None else each._base) in self._twins.frozen for each in factors]
            needed = [is_in_a_custom_function() and not each for each in frozen]
        self.flops += flops * (1 + 2 * sum(needed) / len(needed))


def is_in_a_custom_function() -> bool:
    """Gradients are off in its forward, as in reentrant checkpointing, yet a backward follows."""
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


@contextlib.contextmanager
def _unnoticed() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        if (draws := sys.modules.get("numpy.random")) is not None:
            stack.callback(draws.set_state, draws.get_state())
        logger = logging.getLogger(FakeTensor.__module__)
        stack.callback(setattr, logger, "disabled", logger.disabled)
        logger.disabled = True
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        stack.enter_context(_python_dispatch._disable_current_modes())
        # Those of a checkpoint around the call must see none of ours.
        stack.enter_context(torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved))
        # A compiled function that met a dispatch mode would never be compiled again.
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        # It turns off the fused paths of torch's layers, which hide their products.
        stack.enter_context(torch.overrides.BaseTorchFunctionMode())
        yield


def count(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> float:
    """Raises if it cannot be told."""
    with _unnoticed():
        twins = Twins()
        twin = twins.of(model)
        inner = twin.func if isinstance(twin, functools.partial) else twin
        if _UPDATES.intersection(getattr(getattr(inner, "__code__", None), "co_names", ())):
            raise TypeError("the compiled function seems to run the backward pass or the optimiser too")
        args, kwargs = twins.of((args, kwargs))
        with _Counter(twins) as counter:
            twin(*args, **kwargs)
    return float(counter.flops / twins.tensor_parallel)
