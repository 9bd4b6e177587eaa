"""What `steptare run` leaves at its end: the table, the JSON and the logs of the whole job."""

import contextlib
import json
import os
import sys

from steptare import Snapshot, Summary, _core
from steptare._hooks.interception import guarded
from steptare._summary import summarise
from steptare._world import summarise_world

_SUMMED = "workers_summed"
_NOTHING = "steptare: no training was seen: no framework, model, loader or jitted function was called again and again"


def has_steps(snapshot: Snapshot) -> bool:
    return any(prefix.steps or any(prefix.work.values()) for prefix in snapshot.prefixes.values())


def report(snapshots: list[Snapshot], json_path: str | None) -> None:
    """Several are the runs that a script made one after another. The JSON is of the last one that trained."""
    shown = [each for each in snapshots if has_steps(each)] or snapshots[-1:]
    if not shown or shown[-1].rank != 0:
        return
    summaries = list(map(_summarise, shown))
    if json_path:
        trained = [
            summary for summary, each in zip(summaries, shown, strict=True) if each.global_step > each.first_step
        ]
        _write_json(json_path, dict((trained or summaries)[-1]))
    tables = (f"{summary}\n{each._findings_text()}" for summary, each in zip(summaries, shown, strict=True))
    say("".join(tables) + ("" if has_steps(shown[-1]) else f"{_NOTHING}\n"))


def _summarise(snapshot: Snapshot) -> Summary:
    job = _core.whole_job(snapshot)
    world = summarise_world(job)
    if world is None or sum(rank.state != "missing" for rank in world.ranks) < 2:
        return summarise(snapshot)
    world["world_size"] = len(world.ranks)
    if job.gauges.get(_SUMMED, 0) > 1:
        world[_SUMMED] = int(job.gauges[_SUMMED])
    return world


@guarded
def _write_json(path: str, figures: dict[str, float]) -> None:
    with open(path, "w", encoding="utf-8") as file:
        json.dump(figures, file, indent=2)
        file.write("\n")


def say(text: str) -> None:
    """After the script's own output, and to the descriptor: the script may have replaced or closed either stream."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
    with (
        contextlib.suppress(OSError),
        open(2, "w", encoding="utf-8", errors="backslashreplace", closefd=False) as error,
    ):
        error.write(text)


@guarded
def log_workers(folder: str | None, job: Snapshot, workers: Snapshot, own: Snapshot | None, start_ns: int) -> None:
    """Ranks have logged for themselves. Other workers get one log, which is a run of its own if the starter is one."""
    if not folder or _SUMMED not in workers.gauges:
        return
    if own is not None and has_steps(own):
        _core.write_log(os.fsencode(folder), workers, f"{own.run}.workers", start_ns)
    else:
        _core.write_log(os.fsencode(folder), job, job.run, start_ns)
