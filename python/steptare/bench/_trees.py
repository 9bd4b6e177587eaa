"""Tensors in nested containers, through torch's private pytree, which knows those of other libraries too."""

from typing import Any

import torch
from torch.utils import _pytree

from ._errors import InputsError


def leaves(tree: object) -> list[torch.Tensor]:
    return [leaf for leaf in _pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def moved(tree: Any, device: torch.device) -> Any:
    return _pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), tree)


def package_arguments(compiled: Any, tensors: tuple[Any, ...]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Arranges tensors as the positional and keyword arguments that a package was exported with."""
    layout = _pytree.treespec_loads(compiled.loader.get_call_spec()[0])
    if layout.num_leaves != len(tensors):
        raise InputsError(f"the package takes {layout.num_leaves} inputs, and --input gives {len(tensors)}")
    args, kwargs = _pytree.tree_unflatten(list(tensors), layout)
    return args, kwargs
