"""The FLOPs of a model for each shape of its inputs, with as few counts as that takes."""

import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any

_MOST_SHAPES = 4096
_LENGTH = "length"


def describe(torch: Any, value: object, depth: int = 0) -> Hashable:
    """What of an argument can change the work. A number, such as the step's, is taken not to."""
    if isinstance(value, torch.Tensor):
        return (value.requires_grad, *value.shape)
    if isinstance(value, Mapping) and depth < 4:
        return tuple((str(key), describe(torch, each, depth + 1)) for key, each in value.items())
    if isinstance(value, list | tuple) and depth < 4:
        return tuple(describe(torch, each, depth + 1) for each in value)
    if depth < 3 and not callable(value) and (attributes := getattr(value, "__dict__", None)):
        return describe(torch, {key: each for key, each in attributes.items() if torch.is_tensor(each)}, 3)
    return str(value) if value is None or isinstance(value, bool) else ""


def _first_length(shape: Any) -> int | None:
    if not isinstance(shape, tuple):
        return None
    if len(shape) > 2 and isinstance(shape[0], bool):
        return int(shape[2])
    return next((length for each in shape if (length := _first_length(each)) is not None), None)


def _without(shape: Any, length: int) -> Hashable:
    if not isinstance(shape, tuple):
        return shape  # type: ignore[no-any-return]
    if shape and isinstance(shape[0], bool):
        return (*shape[:2], *(_LENGTH if size == length else size for size in shape[2:]))
    return tuple(_without(each, length) for each in shape)


def _on_parabola(points: list[tuple[int, float]], at: int) -> float:
    return sum(y * math.prod((at - other) / (x - other) for other, _ in points if other != x) for x, y in points)


class Shapes:
    """Padded text has hundreds of lengths. Once five counts lie on one parabola, that gives the rest."""

    def __init__(self) -> None:
        self._flops: dict[Hashable, float] = {}
        self._by_length: dict[Hashable, list[tuple[int, float]]] = {}

    def flops(self, shape: Hashable, count: Callable[[], float]) -> float:
        if (known := self._flops.get(shape)) is not None:
            return known
        length = _first_length(shape) or 0
        points = self._by_length.setdefault(_without(shape, length), [])
        if len(points) >= 5 and all(math.isclose(_on_parabola(points[:3], x), y, rel_tol=1e-7) for x, y in points[3:]):
            flops = float(round(_on_parabola(points[:3], length)))
        else:
            points.append((length, flops := count()))
        if len(self._flops) == _MOST_SHAPES:
            self._flops.clear()
            self._by_length.clear()
        self._flops[shape] = flops
        return flops
