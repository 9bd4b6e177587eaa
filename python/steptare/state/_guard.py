"""Tells whether a list of tensors still has the types, devices, shapes and strides that it had.

Reading those attributes in Python costs more than copying a small tensor. Dynamo's TensorGuards
checks a whole list in one call, but is private: it is used only if it passes a self-test.
"""

import functools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import torch

_Check = Callable[..., bool]


def _native(tensors: Sequence[torch.Tensor]) -> _Check:
    extension: Any = torch._C
    check: _Check = extension._dynamo.guards.TensorGuards(
        *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
    ).check
    return check


@functools.cache
def native_works() -> bool:
    try:
        square = torch.zeros(2, 2, dtype=torch.complex64, device="cpu")
        check = _native([square])
        changed = [square[:1], square.t(), square.to(torch.complex128), square.to("meta"), square.conj()]
        return check(square.clone()) and not any(map(check, changed))
    except Exception:
        return False


def _traits(tensor: torch.Tensor) -> object:
    return (
        type(tensor),
        tensor.dtype,
        tensor.device,
        tensor.shape,
        tensor.stride(),
        tensor.is_conj(),
        tensor.is_neg(),
    )


def _public(tensors: Sequence[torch.Tensor]) -> _Check:
    before = list(map(_traits, tensors))
    return lambda *now: all(
        isinstance(tensor, torch.Tensor)
        and tensor.layout is torch.strided
        and not tensor.is_nested
        and _traits(tensor) == traits
        for tensor, traits in zip(now, before, strict=True)
    )


class Guard:
    """For plain, strided tensors. It keeps none of them alive."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        # TensorGuards fails a list that holds one object twice, so repeats are checked by identity.
        firsts: dict[int, int] = {}
        first_of = [firsts.setdefault(id(tensor), i) for i, tensor in enumerate(tensors)]
        self._repeats = [(i, first) for i, first in enumerate(first_of) if i != first]
        self._is_first = bytes(i == first for i, first in enumerate(first_of))
        self._check = (_native if native_works() else _public)(list(compress(tensors, self._is_first)))

    def holds(self, tensors: Sequence[torch.Tensor]) -> bool:
        return all(tensors[i] is tensors[first] for i, first in self._repeats) and self._check(
            *(compress(tensors, self._is_first) if self._repeats else tensors)
        )
