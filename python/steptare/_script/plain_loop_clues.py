"""What torch lets on about a loop that nobody has described. Nothing here hooks into a model's forward pass."""

import os
import sys
import weakref
from typing import Any

# Code that passes batches on; the loop is further out.
_GO_BETWEENS = {"steptare", "torch", "accelerate", "tqdm", "rich"}


class TorchClues:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        # By identity: a module may define equality.
        self._modules: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._optimizers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.has_optimizer = False
        self._node_count = getattr(torch.autograd, "_get_sequence_nr", None)
        torch.nn.modules.module.register_module_parameter_registration_hook(self._add_module)

    def _add_module(self, module: Any, name: str, parameter: Any) -> None:
        if not self._torch.compiler.is_dynamo_compiling():
            self._modules[id(module)] = module

    def add_optimizer(self, optimizer: Any) -> None:
        self._optimizers[id(optimizer)] = optimizer
        self.has_optimizer = True

    def gradients_are_off(self) -> bool:
        return not self._torch.is_grad_enabled()

    def model_is_in_eval_mode(self) -> bool:
        """Of the modules that an optimiser trains, so a frozen teacher does not count."""
        groups = [group for optimizer in self._optimizers.values() for group in optimizer.param_groups]
        trained = {id(parameter) for group in groups for parameter in group["params"]}
        modes = [
            module.training
            for module in self._modules.values()
            if any(id(parameter) in trained for parameter in module.parameters(recurse=False))
        ]
        return bool(modes) and not any(modes)

    def graph_mark(self) -> object:
        """Differs from an earlier mark if autograd has recorded anything since; always, if torch does not tell."""
        return self._node_count() if self._node_count is not None else object()

    def looks_like_training_data(self, loader: Any) -> bool:
        data = self._torch.utils.data
        if isinstance(loader.dataset, data.IterableDataset):
            return True
        batches = getattr(loader.batch_sampler, "batch_sampler", loader.batch_sampler)
        sampler = getattr(batches, "sampler", loader.sampler)
        shuffling = (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)
        return isinstance(sampler, shuffling) or getattr(sampler, "shuffle", False) is True

    def planned_samples(self, loader: Any) -> int | None:
        """The samples in one pass, where the loader cuts them into batches of `batch_size` itself."""
        data = self._torch.utils.data
        regular = type(loader.batch_sampler) is data.BatchSampler and getattr(loader, "in_order", True)
        if not regular or not loader.batch_size or isinstance(loader.dataset, data.IterableDataset):
            return None
        return len(loader.sampler) if hasattr(loader.sampler, "__len__") else None


def calling_line() -> str:
    frame = sys._getframe()
    while frame.f_back is not None and str(frame.f_globals.get("__name__")).partition(".")[0] in _GO_BETWEENS:
        frame = frame.f_back
    name = os.path.basename(frame.f_code.co_filename)
    return f"{name if name.isprintable() else ascii(name)}:{frame.f_lineno}"
