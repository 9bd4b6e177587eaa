"""Tells whether asking for a length is harmless. A sampler may shuffle, or draw its batches, when it is asked."""

import dis
import inspect
import sys
from types import CodeType, FunctionType

from steptare._hooks.stored import attributes, rank

# What a `__len__` may name beside its object's attributes, and still do nothing but count.
_COUNTING = frozenset({"len", "int", "min", "max", "sum", "math", "ceil", "floor", "shape", "size", "AttributeError"})
_CHANGING = frozenset({"STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "STORE_GLOBAL", "STORE_DEREF", "DELETE_ATTR"})
_MAX_DEPTH = 8


def only_counts(sized: object, depth: int = 0) -> bool:
    """Whether len() of it is sure to change nothing: each `__len__` on the way is native, or only reads and adds up."""
    data = sys.modules.get("torch.utils.data")
    if data is not None and inspect.getattr_static(type(sized), "__len__", None) is data.DataLoader.__len__:
        # Over a stream it notes the length, and warns later if that was wrong.
        held = attributes(sized)
        is_stream = issubclass(type(held["dataset"]), data.IterableDataset)
        return not is_stream and only_counts(
            held["sampler" if held["batch_sampler"] is None else "batch_sampler"], depth
        )
    if type(sized).__module__.startswith("tqdm."):
        return only_counts(attributes(sized).get("iterable"), depth + 1)
    return _only_reads(sized, inspect.getattr_static(type(sized), "__len__", None), depth)


def _only_reads(owner: object, method: object, depth: int) -> bool:
    if type(method) is not FunctionType or rank(owner):
        return True
    # Tables only count, but in more ways than can be followed here.
    if method.__module__.partition(".")[0] in ("datasets", "pandas", "h5py"):
        return True
    code = method.__code__
    if depth > _MAX_DEPTH or any(step.opname in _CHANGING for step in dis.get_instructions(code)):
        return False
    if any(type(each) is CodeType for each in code.co_consts) or code.co_freevars:
        return False
    held = attributes(owner)
    for name in set(code.co_names) - _COUNTING:
        member = inspect.getattr_static(type(owner), name, None)
        if type(member) is property:
            is_harmless = _only_reads(owner, member.fget, depth + 1)
        else:
            value = held.get(name, method.__globals__.get(name, member))
            is_harmless = (name in held or value is not None) and not callable(value) and only_counts(value, depth + 1)
        if not is_harmless:
            return False
    return True
