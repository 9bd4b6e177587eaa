"""State to the CPU in one batch, and checkpoints that block only for that copy. Needs torch."""

from ._checkpoint import Checkpointer, CheckpointError, load
from ._cpu_state import local_shards, sharded_cpu_state_dict
from ._shard import ReplicaAndIndices, Shard, assemble, shard_replica_and_indices
from ._staging import Staging

__all__ = [
    "CheckpointError",
    "Checkpointer",
    "ReplicaAndIndices",
    "Shard",
    "Staging",
    "assemble",
    "load",
    "local_shards",
    "shard_replica_and_indices",
    "sharded_cpu_state_dict",
]
