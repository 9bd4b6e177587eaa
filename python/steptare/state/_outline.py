"""Takes a nested state apart into its tensors and a way to put it together around their copies."""

import copy
import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

import torch

from ._shard import Locator, Shard, is_dtensor

_PLAIN = {torch.Tensor, torch.nn.Parameter}
_IMMUTABLE = {type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device, torch.Size}

# Takes as many tensors as its part of the state had.
_Build = Callable[[Iterator[torch.Tensor]], Any]


class Outline:
    """The state as it is now, but for the contents of `tensors`. Each shard comes back as `wrap(shard)`."""

    def __init__(self, state: Any, wrap: Callable[[Shard], Any] = lambda shard: shard) -> None:
        self.tensors: list[torch.Tensor] = []
        self._wrap = wrap
        self._locator = Locator()
        self._build = self._take(state)

    def build(self, copies: list[torch.Tensor]) -> Any:
        return self._build(iter(copies))

    def _take(self, value: Any) -> _Build:
        if type(value) in _IMMUTABLE:
            return lambda _: value
        if isinstance(value, Shard) or is_dtensor(value):
            shard = value if isinstance(value, Shard) else self._locator.shard(value)
            self.tensors.append(shard.data)
            # Nothing that builds may refer to the device's tensor, which would keep it alive.
            place, wrap = dataclasses.replace(shard, data=_NO_DATA), self._wrap
            return lambda copies: wrap(dataclasses.replace(place, data=next(copies)))
        if isinstance(value, torch.Tensor):
            self.tensors.append(value)
            return next
        if hasattr(value, "state_dict") and hasattr(value, "load_state_dict"):
            return self._take(value.state_dict())
        if isinstance(value, Mapping):
            keys, values, empty = list(value), self._take_all(list(value.values())), _empty_like(value)

            def mapping(copies: Iterator[torch.Tensor]) -> Any:
                for key, item in zip(keys, values(copies), strict=True):
                    empty[key] = item
                return empty

            return mapping
        if type(value) in (list, tuple) or (isinstance(value, tuple) and hasattr(value, "_make")):
            make, items = getattr(type(value), "_make", type(value)), self._take_all(list(value))
            return lambda copies: make(items(copies))
        kept = copy.deepcopy(value)
        return lambda _: kept

    def _take_all(self, values: list[Any]) -> _Build:
        if _PLAIN.issuperset(map(type, values)):
            self.tensors += values
            count = len(values)
            return lambda copies: list(islice(copies, count))
        parts = list(map(self._take, values))
        return lambda copies: [part(copies) for part in parts]


_NO_DATA = torch.empty(0, device="cpu")


def _empty_like(mapping: Mapping[Any, Any]) -> dict[Any, Any]:
    if type(mapping) is dict or not isinstance(mapping, dict):
        return {}
    if type(mapping) is OrderedDict:
        # A module's state carries the versions of its layers in the attribute _metadata.
        ordered: dict[Any, Any] = OrderedDict()
        vars(ordered).update(vars(mapping))
        return ordered
    empty = copy.copy(mapping)
    empty.clear()
    return empty


def name_of(tensor_index: int, outline: Outline) -> str:
    """Where a tensor is in the state, as state['model']['weight']. The outline is used up."""
    marks = [_NO_DATA] * len(outline.tensors)
    mark = marks[tensor_index] = torch.empty(0, device="cpu")
    pending = [("state", outline.build(marks))]
    for name, value in pending:
        if value is mark or (isinstance(value, Shard) and value.data is mark):
            return name
        if isinstance(value, dict | list | tuple):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            pending += [(f"{name}[{key!r}]", item) for key, item in items]
    return f"tensor {tensor_index}"
