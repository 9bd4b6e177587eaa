"""Finds the ranks that work on the same batch: a pipeline's stages, and those of tensor and context parallelism."""

import math
import os
import re
from typing import Any

from steptare._frameworks.batch_work import Work
from steptare._hooks.taps import attach_when_imported, make_tap, never_called, take_up
from steptare._script.observer import Lane, here, observer

_EXPERIMENTAL = "torch.distributed.tensor.experimental"
# Names that are usual for such a dimension of a device mesh.
_SHARES = re.compile(r"[tcp]p|(tensor|context|pipe(line)?)(_?(model_?)?parallel)?", re.IGNORECASE)
_CUTS_SEQUENCES = re.compile(r"cp|context.*", re.IGNORECASE)


class Sharing:
    def __init__(self) -> None:
        self.groups: list[set[int]] = []  # This rank is in each, and no other is in two.
        self._dist: Any = None
        # Into how many pieces each sequence is cut before the model gets it, and whether it may be cut unseen.
        self._pieces = 1
        self._may_be_cut = False

    def watch(self, torch: Any) -> None:
        if not torch.distributed.is_available():
            return
        self._dist = torch.distributed
        observer.resets.append(self._tell_run)
        make_tap(take_up, self._after_grouping, torch.distributed.init_process_group)
        made = make_tap(take_up, self._after_making)
        given = make_tap(self._before_parallelizing, never_called)
        attach_when_imported(made, "torch.distributed.device_mesh", "DeviceMesh.__init__")
        attach_when_imported(made, "torch.distributed.pipelining.stage", "_PipelineStageBase.__init__")
        attach_when_imported(given, "torch.distributed.tensor.parallel.api", "parallelize_module")
        attach_when_imported(given, f"{_EXPERIMENTAL}._attention", "context_parallel")  # Up to torch 2.9.
        attach_when_imported(
            given, f"{_EXPERIMENTAL}._context_parallel._attention", "context_parallel", "_context_parallel_shard"
        )

    def _replica(self, rank: int) -> int:
        """The same for ranks that share a batch."""
        # Groups are the rows of a grid of ranks, so each takes one digit out of a rank's number.
        rows = [(sorted(group), len(group)) for group in self.groups]
        if any(len({b - a for a, b in zip(ranks, ranks[1:], strict=False)}) > 1 for ranks, _ in rows):
            return rank - sum(rank - min(group) for group in self.groups)
        for stride, size in sorted(((ranks[1] - ranks[0], size) for ranks, size in rows), reverse=True):
            rank = rank // (stride * size) * stride + rank % stride
        return rank

    def whole_sequences(self, lane: Lane, tokens: int, more: Work | None) -> tuple[int, Work | None]:
        """From the tokens of a model's input to those of its batch."""
        if tokens and self._may_be_cut and self._pieces == 1 and not lane.gave_tokens and not observer.has_updated:
            lane.loop.doubt(
                "tokens", "ranks share each sequence, and the guess is that the model's input has all of it"
            )
        if self._pieces == 1:
            return tokens, more
        return tokens * self._pieces, more and {
            kind: amount * self._pieces if kind.endswith("tokens") else amount for kind, amount in more.items()
        }

    def _after_grouping(self, args: object, result: object, error: object) -> None:
        """A worker whose run began with its optimiser learns its rank only now."""
        self.groups = []
        if observer.prepare is not None and here() is not None and not observer.has_updated:
            observer.prepare()

    def _after_making(self, args: tuple[Any, ...], result: object, error: object) -> None:
        made = args[0]
        if error is not None or observer.has_updated or not self._dist.is_initialized() or observer.is_at_work():
            return
        if hasattr(made, "stage_index"):
            self._add(self._dist.get_process_group_ranks(made.group or self._dist.group.WORLD))
            return
        for dimension, name in enumerate(made.mesh_dim_names or ()):
            if _SHARES.fullmatch(name) and (ranks := self._ranks_along(made, dimension)):
                self._may_be_cut |= len(ranks) > 1 and _CUTS_SEQUENCES.fullmatch(name) is not None
                self._add(ranks)

    def _before_parallelizing(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        mesh = next((each for each in (*args, *kwargs.values()) if type(each).__name__ == "DeviceMesh"), None)
        if mesh is None or mesh.ndim > 1 or observer.is_at_work():
            return
        if function.__name__ != "parallelize_module":
            if self._pieces != mesh.size() and (function.__name__ != "context_parallel" or kwargs.get("buffers")):
                self._pieces = mesh.size()
                observer.expect_nothing()
        elif not _is_for_tensors(args[2] if len(args) > 2 else kwargs.get("parallelize_plan")):
            return  # Experts are spread by the same call, over ranks that each have a batch.
        if not observer.has_updated:
            self._add(self._ranks_along(mesh, 0))

    def _ranks_along(self, mesh: Any, dimension: int) -> list[int]:
        """This rank's row of the mesh, or none if it is outside."""
        grid, rank = mesh.mesh, self._dist.get_rank()
        ranks: list[Any] = grid.tolist()
        for _ in grid.shape[1:]:
            ranks = [each for row in ranks for each in row]
        if rank not in ranks:
            return []
        index, size, stride = ranks.index(rank), grid.shape[dimension], math.prod(grid.shape[dimension + 1 :])
        first = index - index // stride % size * stride
        return ranks[first : first + size * stride : stride]

    def _add(self, ranks: list[int]) -> None:
        group = set(ranks)
        apart = [each for each in self.groups if not each <= group]
        if len(group) < 2 or group in self.groups or any(len(each & group) > 1 for each in apart):
            return
        self.groups = [*apart, group]
        self._tell_run()

    def _tell_run(self) -> None:
        """What the user or a framework has said wins."""
        if observer.run is None or not self.groups or os.environ.get("STEPTARE_RANKS_PER_BATCH"):
            return
        now = observer.run.snapshot()
        if now.replica == now.rank:
            observer.run._set_found_replica(self._replica(now.rank))


def _is_for_tensors(plan: object) -> bool:
    styles = plan.values() if isinstance(plan, dict) else [plan]
    return any(kind.__name__.endswith("wiseParallel") for style in styles for kind in type(style).__mro__)


sharing = Sharing()
