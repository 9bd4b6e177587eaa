"""What one step of inference or of training does."""

import functools
from collections.abc import Callable, Mapping

import torch

from ._arguments import native
from ._errors import CaseError
from ._models import Model
from ._trees import leaves

# Small, so that the weights stay in range however long the timing goes on.
_LEARNING_RATE = 1e-6


def make_step(model: Model, training: bool, optimizer_name: str) -> Callable[[], object]:
    module, args, kwargs = model.module, model.args, model.kwargs
    if not training:
        return lambda: module(*args, **kwargs)
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    optimizer = (torch.optim.SGD if optimizer_name == "sgd" else torch.optim.AdamW)(parameters, lr=_LEARNING_RATE)

    def step() -> None:
        loss_of(module(*args, **kwargs)).backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        optimizer.zero_grad()

    return step


def loss_of(output: object) -> torch.Tensor:
    """The module's own loss if it returns one; otherwise its outputs' mean square."""
    named = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
    tensors = [output] if isinstance(output, torch.Tensor) else leaves([named, output])
    tensors = [tensor for tensor in tensors if tensor.requires_grad]
    try:
        own: int | None = native.own_loss([(tensor is named, tensor.dim() == 0) for tensor in tensors])
    except RuntimeError as error:
        raise CaseError(f"{error} (its type is {type(output).__name__})") from None
    if own is None:
        return functools.reduce(torch.add, (tensor.square().mean() for tensor in tensors))
    return tensors[own].mean() if tensors[own].dim() else tensors[own]
