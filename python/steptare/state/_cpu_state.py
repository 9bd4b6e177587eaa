"""Copies of a state, or of a list of tensors, on the CPU."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import torch

from ._layout import NoDataError
from ._outline import Outline, name_of
from ._shard import Locator, Shard
from ._staging import Batch, Staging


def stage(outline: Outline, staging: Staging) -> Batch:
    """Copies the outline's tensors, and lets go of them."""
    try:
        return staging.fill(outline.tensors)
    except NoDataError as error:
        raise ValueError(f"{name_of(error.index, outline)} has no data: it is on 'meta' or not initialised") from None
    finally:
        outline.tensors = []


def local_shards(tensors: Iterable[torch.Tensor], *, staging: Staging | None = None) -> list[Shard]:
    """A CPU copy of this rank's part of each DTensor or plain tensor."""
    shards = list(map(Locator().shard, tensors))
    copies = (staging or Staging()).copy([shard.data for shard in shards])
    return [dataclasses.replace(shard, data=data) for shard, data in zip(shards, copies, strict=True)]


def sharded_cpu_state_dict(state: Any, *, staging: Staging | None = None) -> Any:
    """A CPU copy of nested dictionaries, lists and tuples, which later training never alters.

    A DTensor comes back as this rank's Shard and a plain tensor as a plain tensor. An object with
    state_dict() and load_state_dict() stands for its state, and any other value is copied. Nothing
    is sent between ranks. Pass one Staging to every call to reuse its memory.
    """
    outline = Outline(state)
    return outline.build(stage(outline, staging or Staging()).tensors())
