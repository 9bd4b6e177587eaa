"""Reads work and scalars that are no plain int or float, without waiting for a device."""

import functools
import numbers
import reprlib
import sys
from typing import Any

from steptare import _core
from steptare._devices.device import LateValue, TensorOnDevice


class _ArrayInFlight:
    """A JAX array, which may still be being computed on any kind of device."""

    def __init__(self, array: Any) -> None:
        self._array = array
        array.copy_to_host_async()

    def read(self, wait: bool) -> float | None:
        return float(self._array.item()) if wait or self._array.is_ready() else None


@functools.cache
def introduce(torch: Any) -> None:
    """Lets the extension look into tensors by itself."""
    if type(exchange := getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)).__name__ == "PyCapsule":
        _core.set_tensor_types(exchange, torch.Tensor, torch.nn.Parameter)


def _check_one(elements: int) -> None:
    if elements != 1:
        raise ValueError(f"it has {elements} elements, where one is needed")


def read(value: Any) -> float | LateValue:
    """Raises for what is not one real number. The caller counts that, and drops the value."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        introduce(torch)
        _check_one(value.numel())
        if value.is_complex():
            raise TypeError("it is a complex number, where a real one is needed")
        return float(value.item()) if value.is_cpu else TensorOnDevice(torch, value)
    numpy = sys.modules.get("numpy")
    if numpy is not None and type(value) in numpy.sctypeDict.values() and value.dtype.kind in "iuf":
        _core.add_number_type(type(value))
    if isinstance(value, numbers.Real):
        return float(value)
    if hasattr(value, "copy_to_host_async") and hasattr(value, "is_ready"):
        _check_one(value.size)
        return _ArrayInFlight(value)
    if numpy is not None and isinstance(value, numpy.ndarray | numpy.generic):
        _check_one(value.size)
        value = value.item()
    if isinstance(value, str | bytes | complex) or not (hasattr(value, "__float__") or hasattr(value, "__index__")):
        raise TypeError(f"{reprlib.repr(value)} is not a number")
    if hasattr(value, "__cuda_array_interface__"):
        raise TypeError("reading it would wait for its device: give a torch tensor, a JAX array or a number")
    return float(value)
