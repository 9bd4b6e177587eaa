"""A checkpoint as one file of torch.save, in the form that the C++ Checkpointer also writes."""

import pickle
import types
import zipfile
from pathlib import Path
from typing import Any

import torch

from steptare import _core

from ._shard import Shard

# torch.load admits only plain containers, so these two are dictionaries with a telling key.
_SHARD = "steptare_shard"
_BITS = "steptare_bits"


def encode_shard(shard: Shard) -> dict[str, Any]:
    return {_SHARD: shard.data, "offsets": shard.offsets, "global_shape": shard.global_shape, "replica": shard.replica}


def _decode(value: Any) -> Any:
    if isinstance(value, dict):
        if _BITS in value:
            return value[_BITS].view(getattr(torch, value["dtype"]))
        if _SHARD in value:
            return Shard(_decode(value[_SHARD]), value["offsets"], value["global_shape"], value["replica"])
        for key, item in value.items():
            value[key] = _decode(item)
    elif type(value) in (list, tuple) or (isinstance(value, tuple) and hasattr(value, "_make")):
        return getattr(type(value), "_make", type(value))(map(_decode, value))
    return value


def write(state: Any, path: Path, tensors: list[torch.Tensor]) -> None:
    """`tensors` are those of the state's outline. Nothing before one of them is referred to after it."""
    marks = set(map(id, tensors[::256]))

    class Pickler(pickle.Pickler):
        def reducer_override(self, value: object) -> Any:
            if id(value) in marks:
                self.clear_memo()  # It would keep a kilobyte of passing objects for each tensor.
            return NotImplemented

    module = types.SimpleNamespace(Pickler=Pickler, __name__="pickle")
    _core.replace_file(bytes(path), lambda sink: torch.save(state, sink, module))


def read(path: Path, weights_only: bool) -> Any:
    # One descriptor serves both passes, so a save that lands in between changes nothing.
    with path.open("rb") as file:
        try:
            # torch.load skips the CRCs. They are zero if torch was told not to compute them.
            with zipfile.ZipFile(file) as archive:
                for entry in archive.infolist():
                    with archive.open(entry) as record:
                        while entry.CRC and record.read(1 << 20):
                            pass
        except (zipfile.BadZipFile, EOFError) as error:
            raise ValueError(f"it is damaged or is not a checkpoint ({error})") from error
        file.seek(0)
        return _decode(torch.load(file, map_location="cpu", weights_only=weights_only))
