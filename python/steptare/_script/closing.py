"""What `steptare run` leaves at its end: the table, the JSON and the logs of the whole job."""

import contextlib
import glob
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
def log_workers(folder: str | None, job: Snapshot, own: Snapshot | None) -> None:
    """Ranks have logged for themselves. Other workers get one log, which holds the starter's account too."""
    if not folder:
        return
    is_summed = _SUMMED in job.gauges
    if own is not None and (is_summed or not has_steps(own)):
        remove_log(folder, own)
    if is_summed:
        _core.write_log(os.fsencode(folder), job)


@guarded
def remove_log(folder: str | None, snapshot: Snapshot) -> None:
    """Only a log that this process wrote, and that ends with this very snapshot."""
    for path in glob.glob(os.path.join(glob.escape(folder), "*.jsonl")) if folder else ():
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError), open(path, "rb") as file:
            header = json.loads(file.readline(1 << 16))
            if (header["pid"], header["host"]) != (os.getpid(), os.uname().nodename):
                continue
            *_, last = file
            if abs(json.loads(last)["wall_ns"] - snapshot.wall * 1e9) < 100:
                os.remove(path)
