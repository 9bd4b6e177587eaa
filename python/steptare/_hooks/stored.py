"""Looks into the job's objects without running any code of theirs.

A batch may make its fields when they are asked for, and draw random numbers for them. So only what an object already
stores is read.
"""

import collections
import dis
import functools
from collections.abc import Mapping
from types import CodeType, FunctionType, MemberDescriptorType
from typing import Any


def attributes(value: object) -> dict[str, Any]:
    """Those in its dictionary and its slots."""
    found: dict[str, Any] = {}
    if type(value).__dictoffset__:
        found.update(object.__getattribute__(value, "__dict__"))
    for name, slot in _slots(type(value)):  # type: ignore[arg-type]
        try:
            found[name] = slot.__get__(value)
        except AttributeError:
            continue
    return found


@functools.lru_cache(256)
def _slots(kind: type) -> list[tuple[str, Any]]:
    members = (member for base in kind.__mro__ if "__slots__" in vars(base) for member in vars(base).items())
    return [(name, member) for name, member in members if type(member) is MemberDescriptorType]


def rank(value: Any) -> int:
    """The dimensions of a tensor or an array, and zero for anything else."""
    kind = type(value)
    dimensions = value.ndim if hasattr(kind, "ndim") and hasattr(kind, "shape") else 0
    return dimensions if type(dimensions) is int else 0


def fields(value: Any) -> dict[Any, Any] | None:
    """Of a mapping or a dataclass. A mapping of the job's own making has them in the one dict that it holds."""
    kind = type(value)
    if kind is dict:
        return value  # type: ignore[no-any-return]
    if issubclass(kind, dict):
        return dict(dict.items(value))
    if issubclass(kind, Mapping):
        held = {name: each for name, each in attributes(value).items() if issubclass(type(each), dict)}
        if issubclass(kind, collections.UserDict):
            return fields(held.get("data"))
        filled = [each for each in held.values() if dict.__len__(each)]
        return fields(filled[0]) if len(filled) == 1 else {}
    if (names := getattr(kind, "__dataclass_fields__", None)) is not None:
        return {name: each for name, each in attributes(value).items() if name in names}
    return None


def given_fields(value: Any) -> dict[Any, Any]:
    """As `fields`, but empty unless the mapping hands out just what it stores. Lazy fields may differ in shape."""
    kind = type(value)
    if kind is dict:
        return value  # type: ignore[no-any-return]
    if not issubclass(kind, Mapping):
        return {}
    lookup = kind.__getitem__
    is_plain = type(lookup) is not FunctionType or lookup.__module__.startswith(("collections", "transformers."))
    return (fields(value) or {}) if is_plain or _only_looks_up(lookup.__code__) else {}


@functools.lru_cache(256)
def _only_looks_up(code: CodeType) -> bool:
    """Whether it is `return self.NAME[key]`."""
    steps = [(step.opname, step.argrepr) for step in dis.get_instructions(code)]
    others = [step for step in steps if not step[0].startswith(("RESUME", "LOAD_FAST", "LOAD_ATTR", "RETURN_VALUE"))]
    return others in ([("BINARY_SUBSCR", "")], [("BINARY_OP", "[]")])


def items(value: Any) -> list[Any] | tuple[Any, ...] | None:
    """Of a list or a tuple."""
    kind = type(value)
    if kind is list or kind is tuple:
        return value  # type: ignore[no-any-return]
    base: Any = list if issubclass(kind, list) else tuple if issubclass(kind, tuple) else None
    return None if base is None else list(base.__iter__(value))
