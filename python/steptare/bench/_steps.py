"""What one step of inference or of training does."""

from collections.abc import Callable, Mapping

import torch

from ._errors import CaseError
from ._models import Model
from ._trees import leaves

# Small, so that the weights stay in range however long the timing goes on.
_LEARNING_RATE = 1e-6


def inference_step(model: Model) -> Callable[[], object]:
    module, args, kwargs = model.module, model.args, model.kwargs
    return lambda: module(*args, **kwargs)


def training_step(model: Model, optimizer_name: str) -> Callable[[], object]:
    module, args, kwargs = model.module, model.args, model.kwargs
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    optimizer = (torch.optim.SGD if optimizer_name == "sgd" else torch.optim.AdamW)(parameters, lr=_LEARNING_RATE)

    def step() -> None:
        loss_of(module(*args, **kwargs)).backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        optimizer.zero_grad()

    return step


def loss_of(output: object) -> torch.Tensor:
    """The module's own loss if it returns one, by that name or as a scalar; otherwise its outputs' mean square."""
    if not isinstance(output, torch.Tensor):
        named = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
        if isinstance(named, torch.Tensor):
            return named.mean()
    loss = None
    tensors = [output] if isinstance(output, torch.Tensor) else leaves(output)
    tensors = [tensor for tensor in tensors if tensor.requires_grad]
    for tensor in tensors:
        if tensor.dim() == 0:
            return tensor
    for tensor in tensors:
        loss = tensor.square().mean() if loss is None else loss + tensor.square().mean()
    if loss is None:
        raise CaseError(f"its output, of type {type(output).__name__}, holds no tensor with a gradient to train on")
    return loss
