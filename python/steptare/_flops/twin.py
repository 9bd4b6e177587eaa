"""A copy of a model and its inputs that holds no weights, shares no tensor with them, and has no hooks."""

import copy
import dataclasses
import functools
import types
from collections.abc import Mapping
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode


def without_wrappers(model: Any) -> Any:
    while True:
        if isinstance(model, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
            model = model.module
        elif isinstance(model, torch.nn.Module) and "_orig_mod" in model._modules:
            model = model._orig_mod
        elif isinstance(model, types.FunctionType) and hasattr(model, "_torchdynamo_orig_callable"):
            model = model._torchdynamo_orig_callable
        else:
            return model


def has_values(tensor: Any) -> bool:
    """Masks, lengths and counters stay real, since a model may branch on them."""
    return bool(tensor.numel() <= 1 or not (tensor.is_floating_point() or tensor.is_complex()))


class Twins:
    def __init__(self) -> None:
        # So that a kernel which goes around torch's dispatcher raises, and is never given a null address.
        with torch._functorch.config.patch(fake_tensor_allow_unsafe_data_ptr_access=False):
            self.mode = FakeTensorMode(allow_non_fake_inputs=True, allow_fallback_kernels=False)
        self.storages: set[int] = set()  # Of the real tensors that are ours to change.
        self.frozen: set[int] = set()  # The identities of the weights that get no gradient.
        self.tensor_parallel = 1
        self._made: dict[int, tuple[Any, Any]] = {}

    def of(self, value: Any) -> Any:
        if (made := self._made.get(id(value))) is not None:
            return made[1]
        self._made[id(value)] = value, value  # For a cycle.
        twin = self._make(value)
        self._made[id(value)] = value, twin
        return twin

    def empty_like(self, tensor: Any) -> Any:
        shape = getattr(tensor, "ds_shape", tensor.shape)  # ZeRO-3 keeps a weight's own shape there.
        return FakeTensor(self.mode, torch.empty(shape, dtype=tensor.dtype, device="meta"), tensor.device)

    def _make(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self._tensor(value)
        if isinstance(value, torch.nn.Module):
            return self._module(value)
        if isinstance(value, types.MethodType):
            return types.MethodType(self.of(value.__func__), self.of(value.__self__))
        if isinstance(value, functools.partial):
            return functools.partial(self.of(value.func), *self.of(value.args), **self.of(value.keywords))
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, tuple):
            items = list(map(self.of, value))
            same = all(mine is theirs for mine, theirs in zip(items, value, strict=True))
            return value if same else getattr(value, "_make", type(value))(items)
        if isinstance(value, list | dict | set):
            twin: Any = copy.copy(value)
            for key in () if isinstance(value, set) else value if isinstance(value, dict) else range(len(value)):
                twin[key] = self.of(value[key])  # type: ignore[index]
            return twin
        # What carries a batch, or stands around a `forward`.
        is_carrier = dataclasses.is_dataclass(value) or isinstance(value, Mapping | types.SimpleNamespace)
        attributes = {} if isinstance(value, type | types.ModuleType) else getattr(value, "__dict__", {})
        if attributes and (is_carrier or "__wrapped__" in attributes or any(map(torch.is_tensor, attributes.values()))):
            twin = object.__new__(type(value))  # Some refuse to be copied.
            vars(twin).update(self.of(dict(attributes)))
            return twin
        return value

    def _tensor(self, tensor: Any) -> Any:
        is_weight = isinstance(tensor, torch.nn.Parameter)
        if has_values(tensor) and not is_weight and not tensor.requires_grad:
            twin = tensor.detach().clone()
            self.storages.add(twin.untyped_storage()._cdata)
            return twin
        mesh = getattr(tensor, "device_mesh", None)
        if mesh is not None and "tp" in (mesh.mesh_dim_names or ()):
            self.tensor_parallel = mesh.size(mesh.mesh_dim_names.index("tp"))
        twin = self.empty_like(tensor).requires_grad_(tensor.requires_grad)
        if is_weight and not tensor.requires_grad:
            self.frozen.add(id(twin))
        # An input that is no leaf may be changed in place.
        return twin if is_weight or not tensor.requires_grad else twin.clone()

    def _module(self, module: Any) -> Any:
        if (inner := without_wrappers(module)) is not module:
            return self.of(inner)
        if isinstance(module, torch.jit.ScriptModule):
            raise TypeError("a TorchScript module cannot be copied without its weights")
        twin = object.__new__(type(module))
        self._made[id(module)] = module, twin
        attributes = vars(twin)
        for name, value in vars(module).items():
            attributes[name] = type(value)() if name.endswith("_hooks") and isinstance(value, dict) else self.of(value)
        if "_flat_weight_refs" in attributes:
            attributes["_flat_weight_refs"] = [None] * len(attributes["_flat_weight_refs"])
        # In place of the call that runs hooks, those of all modules included.
        attributes["_compiled_call_impl"] = lambda *args, **kwargs: twin.forward(*args, **kwargs)
        return twin

    def _function(self, function: Any) -> Any:
        """One that names a model gets that model's twin."""
        if (inner := without_wrappers(function)) is not function:
            return self.of(inner)

        def cell_of(cell: Any) -> Any:
            is_filled = not repr(cell).endswith("empty>")
            held = cell.cell_contents if is_filled else None
            if not (callable(held) or torch.is_tensor(held)) or self.of(held) is held:
                return cell
            return types.CellType(self.of(held))

        cells = tuple(map(cell_of, function.__closure__ or ()))
        scope = function.__globals__
        named = function.__code__.co_names
        models = {name: self.of(scope[name]) for name in named if isinstance(scope.get(name), torch.nn.Module)}
        if not models and all(mine is theirs for mine, theirs in zip(cells, function.__closure__ or (), strict=True)):
            return function
        twin = types.FunctionType(function.__code__, scope | models, function.__name__, function.__defaults__, cells)
        twin.__kwdefaults__ = function.__kwdefaults__
        return twin
