"""A checkpoint as a folder of torch.distributed.checkpoint, written by all ranks.

Torch's writer overwrites the files of the previous checkpoint, and a folder cannot be replaced by a
rename. So each save goes to a new folder inside, and renaming .metadata, which names it, commits it.
"""

import contextlib
import dataclasses
import pickle
import re
import shutil
import uuid
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.default_planner import DefaultSavePlanner
from torch.distributed.checkpoint.filesystem import FileSystemReader, FileSystemWriter
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, Metadata, MetadataIndex, TensorProperties
from torch.distributed.checkpoint.planner import SavePlan, SavePlanner, TensorWriteData, WriteItem, WriteItemType
from torch.distributed.checkpoint.state_dict_saver import save

from steptare import _core

from ._folders import only_writer, sync_folder
from ._shard import Shard

_PLACE = "steptare_place"
_SAVE = re.compile("save-[0-9a-f]{32}")


def encode_shard(shard: Shard) -> torch.Tensor:
    """The planner looks for tensors, so a shard is one that carries its place."""
    setattr(shard.data, _PLACE, (torch.Size(shard.offsets), torch.Size(shard.global_shape)))
    return shard.data


class _Planner(DefaultSavePlanner):
    def create_local_plan(self) -> SavePlan:
        plan = super().create_local_plan()
        items = []
        for item in plan.items:
            data = self.state_dict[item.index.fqn]
            if not hasattr(data, _PLACE):
                items.append(item)
                continue
            offsets, shape = getattr(data, _PLACE)
            # An empty shard may start where another rank's does, and be taken for its replica.
            if data.numel() or not shape.numel():
                chunk = ChunkStorageMetadata(offsets, data.shape)
                tensor = TensorWriteData(chunk, TensorProperties(data.dtype), shape)
                items.append(WriteItem(MetadataIndex(item.index.fqn, offsets), WriteItemType.SHARD, tensor_data=tensor))
        self.plan = dataclasses.replace(plan, items=items)
        return self.plan

    def lookup_object(self, index: MetadataIndex) -> Any:
        value = self.state_dict[index.fqn]
        return value.detach() if isinstance(value, torch.Tensor) else value


class _Writer(FileSystemWriter):
    def __init__(self, folder: Path) -> None:
        # Copying ahead would start CUDA on this thread, for tensors that are on the CPU already.
        super().__init__(folder, sync_files=True, per_thread_copy_ahead=0)
        self._folder = folder

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Any:
        try:
            return super().write_data(plan, planner)
        except RuntimeError as error:
            # Torch's zip writer hides a full disk behind an error of its own.
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None

    def finish(self, metadata: Metadata, results: Any) -> None:
        super().finish(metadata, results)
        sync_folder(self._folder)
        moved = {
            index: dataclasses.replace(info, relative_path=f"{self._folder.name}/{info.relative_path}")
            for index, info in metadata.storage_data.items()
        }
        committed = dataclasses.replace(metadata, storage_data=moved)
        _core.replace_file(bytes(self._folder.parent / ".metadata"), lambda sink: pickle.dump(committed, sink))


def _prune(path: Path) -> None:
    """Removes the saves that .metadata does not name: the previous one, and failed or killed ones."""
    # If it cannot be read, nothing is known to be unused.
    with contextlib.suppress(Exception):
        stored = FileSystemReader(path).read_metadata().storage_data if (path / ".metadata").exists() else {}
        used = {info.relative_path.partition("/")[0] for info in stored.values()}
        for folder in path.iterdir():
            if _SAVE.fullmatch(folder.name) and folder.name not in used:
                shutil.rmtree(folder, ignore_errors=True)


def write(state: Any, path: Path, group: dist.ProcessGroup | None) -> None:
    with contextlib.ExitStack() as held:
        # The first rank names the save, or tells the others why there is none.
        message: list[str | OSError] = [f"save-{uuid.uuid4().hex}"]
        if group is None or dist.get_rank(group) == 0:
            try:
                held.enter_context(only_writer(path))
                held.callback(_prune, path)
                _prune(path)
            except OSError as error:
                message = [error]
        if group is not None:
            dist.broadcast_object_list(message, src=dist.get_global_rank(group, 0), group=group)
        (name,) = message
        if isinstance(name, OSError):
            raise name
        try:
            writer = _Writer(path / name)
            save(state, storage_writer=writer, planner=_Planner(), process_group=group, no_dist=group is None)
        except CheckpointException as error:
            rank, (cause, _) = min(error.failures.items())
            raise RuntimeError(f"rank {rank}: {cause}") from cause
