"""The figures of a whole job, as rank 0 has merged them."""

from typing import Literal, NamedTuple

from steptare import _core
from steptare._summary import Summary, summarise


class Rank(NamedTuple):
    """One rank. `lost` is the seconds that it waited for others, by "compile", "checkpoint", "prepare" and "nested"."""

    state: Literal["reporting", "finished", "missing", "dead", "restarted"]
    restarts: int
    compiling: bool
    lost: dict[str, float]
    step_time: float = 0.0  # The mean net time of its steps.
    outcome: str = "running"
    stalled: bool = False


class Lagging(NamedTuple):
    """The rank that the others wait for, the seconds that it cost the job, and its slow category or part."""

    rank: int
    seconds: float
    cause: str


class WorldSummary(Summary):
    """The summary keys of the whole job, without the steady ones. Its str() is the job's table, then the ranks'.

    Attributes:
        ranks, details: By rank.
        lagging: The slow rank, whatever its cause, or None.
        first_failed: The rank that was first to end without finishing, or None.
        lagging_in_data_wait, lagging_in_compile: The rank whose time there stands out, or None.
        attempt: How often the job has been started, counted from 1.
    """

    ranks: list[Rank]
    details: list[Rank]
    lagging: Lagging | None
    first_failed: int | None
    lagging_in_data_wait: int | None
    lagging_in_compile: int | None
    attempt: int


def summarise_world(snapshot: _core.Snapshot) -> WorldSummary | None:
    if (world := _core.world(snapshot)) is None:
        return None
    job, table, ranks, *more, lagging, first_failed = world
    summary = WorldSummary(figures := summarise(job))
    summary._table = f"all ranks of {figures}\n{table}".rstrip("\n")
    summary.ranks = summary.details = [Rank(*rank) for rank in ranks]
    summary.lagging = lagging and Lagging(*lagging)
    summary.first_failed = first_failed
    summary.lagging_in_data_wait, summary.lagging_in_compile, summary.attempt = more
    return summary
