"""Loads a model and its inputs, on the CPU."""

import difflib
import importlib.util
import inspect
import itertools
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ._arguments import native
from ._errors import InputsError, ModelError, one_line
from ._shapes import InputShape
from ._source import Source
from ._trees import leaves, package_arguments


@dataclass
class Model:
    module: torch.nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    batch_size: int


def load_function(source: Source) -> Callable[..., Any]:
    """Imports the file once, beside its neighbours as if it were run, but not as __main__."""
    path = source.path.absolute()
    name = path.stem.replace(".", "_")
    if name in sys.modules and getattr(sys.modules[name], "__file__", None) != str(path):
        name += "_benchmarked"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        sys.path.insert(0, str(path.parent))
        sys.argv = [str(path)]
        try:
            spec.loader.exec_module(sys.modules[name])
        except (Exception, SystemExit) as error:
            raise ModelError(f"importing '{source.path}' failed: {one_line(error)}") from error
    functions = {key: value for key, value in vars(sys.modules[name]).items() if callable(value)}
    if source.function not in functions:
        near = difflib.get_close_matches(source.function, functions)
        hint = f": did you mean {' or '.join(near)}?" if near else ""
        raise ModelError(f"'{source.path}' has no function {source.function}{hint}")
    function: Callable[..., Any] = functions[source.function]
    return function


def from_factory(source: Source, batch_size: int | None) -> Model:
    factory = load_function(source)
    if batch_size is None and not _takes(factory):
        batch_size = native.BATCH_SIZE
    given = () if batch_size is None else (batch_size,)
    if not _takes(factory, *given):
        raise ModelError(f"{source.function} cannot be given a batch size: define it as {source.function}(batch_size)")
    made = factory(*given)
    if not (isinstance(made, tuple | list) and len(made) == 2 and isinstance(made[0], torch.nn.Module)):
        raise ModelError(f"{source.function} returned {type(made).__name__}: it must return (module, inputs)")
    module, inputs = made
    _check_arrival(module)
    if isinstance(inputs, Mapping):
        args, kwargs = (), dict(inputs)
    else:
        args, kwargs = tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,), {}
    if any(tensor.is_meta for tensor in leaves((args, kwargs))):
        raise ModelError(f"an input from {source.function} is on meta, and has no values: make the inputs on the CPU")
    return Model(module, args, kwargs, batch_size or _leading_size((args, kwargs)))


def from_torchscript(source: Source, shapes: list[InputShape], batch_size: int | None) -> Model:
    try:
        module = torch.jit.load(source.path, map_location="cpu")  # type: ignore[no-untyped-call]
    except Exception as error:
        raise ModelError(f"cannot load '{source.path}': {one_line(error)}") from error
    if not module._c._has_method("forward"):
        raise ModelError(f"'{source.path}' has no forward method: wrap it in a module, in a file.py:factory")
    return _with_inputs(module, shapes, batch_size)


class _Package(torch.nn.Module):
    def __init__(self, compiled: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = compiled


def from_package(source: Source, shapes: list[InputShape], batch_size: int | None, device: torch.device) -> Model:
    try:
        compiled = torch._inductor.aoti_load_package(str(source.path))
    except Exception as error:
        raise ModelError(f"cannot load '{source.path}': {one_line(error)}") from error
    built_for = compiled.get_metadata().get("AOTI_DEVICE_KEY", device.type)
    if built_for != device.type:
        raise ModelError(f"'{source.path}' was compiled for {built_for}, not {device.type}: give --device {built_for}")
    model = _with_inputs(_Package(compiled), shapes, batch_size)
    model.args, model.kwargs = package_arguments(compiled, model.args)
    return model


def _takes(function: Callable[..., Any], *args: object) -> bool:
    try:
        inspect.signature(function).bind(*args)
    except TypeError:
        return False
    return True


def _check_arrival(module: torch.nn.Module) -> None:
    for name, tensor in itertools.chain(module.named_parameters(), module.named_buffers()):
        if tensor.device.type not in ("cpu", "meta"):
            raise ModelError(
                f"'{name}' is on {tensor.device}: return the module on the CPU or on meta, "
                "so that it is sharded before it moves and the device never holds two copies"
            )


def _leading_size(inputs: object) -> int:
    return next((len(tensor) for tensor in leaves(inputs) if tensor.dim() > 0), 1)


def _with_inputs(module: torch.nn.Module, shapes: list[InputShape], batch_size: int | None) -> Model:
    size = batch_size or native.BATCH_SIZE
    args = tuple(_random_tensor(shape, size) for shape in shapes)
    return Model(module, args, {}, size if any(None in shape.sizes for shape in shapes) else _leading_size(args))


def _random_tensor(shape: InputShape, batch_size: int) -> torch.Tensor:
    sizes, dtype = shape.for_batch(batch_size), getattr(torch, shape.dtype)
    try:
        if shape.values is None:
            return torch.randn(sizes, dtype=dtype)
        return torch.randint(shape.values.start, shape.values.stop, sizes, dtype=dtype)
    except RuntimeError as error:
        raise InputsError(f"cannot make the input {shape} for a batch of {batch_size}: {one_line(error)}") from None
