"""The process that `steptare run` starts: where its workers log, and the table and the JSON at its end."""

import contextlib
import os
import shutil
import sys
import tempfile
from typing import Any, NamedTuple

from steptare import Run, _core
from steptare._hooks.faults import guarded

_NOTHING = "steptare: no training was seen: no framework, model, loader or jitted function was called again and again"


class Family(NamedTuple):
    """The folder in which the workers of one run write their logs, and that run's id."""

    folder: bytes
    starter: str


class _Closing(NamedTuple):
    text: str
    json: str
    has_work: bool
    has_trained: bool


class Starter:
    """A script may make several runs one after another. Each has its table, and the JSON is the last that trained."""

    def __init__(self, options: dict[str, Any], json_path: str | None) -> None:
        self._options = options
        self._json_path = json_path
        self._scratch: list[bytes] = []
        self._run: Run | None = None
        self._family: Family | None = None
        # Workers may outlast the run that started them, so theirs are read at the end.
        self._ended: list[_Closing | tuple[Run, Family]] = []

    @property
    def has_workers(self) -> bool:
        return self._family is not None

    def options_for(self, options: dict[str, Any]) -> dict[str, Any]:
        is_rank_of_its_workers = self.has_workers and options.get("world_size", 1) > 1
        return options | {"log_dir": False, "merge_ranks": False} if is_rank_of_its_workers else options

    def shared_options(self) -> dict[str, Any]:
        return self._options

    def begin(self, run: Run) -> None:
        if self._family is not None and run.snapshot().world_size > 1:
            run._log_for(*self._family)
            run._follow_workers(*self._family)
        else:
            self._close()
        self._run = run
        self._prepare_for_sudden_end(run)
        if run.address is not None:
            own = run.snapshot()
            whose = "" if own.world_size == 1 else f", rank {own.rank} alone" if own.rank else ", the whole job"
            say(f"steptare{whose}: serving http://{run.address}/metrics and the page at http://{run.address}/\n")

    def family(self) -> Family | None:
        if self._family is None and (run := self._run) is not None:
            self._family = Family(self._folder(), run._own_id())
            self._prepare_for_sudden_end(run)
            if not run._finished and run.snapshot().world_size == 1:
                run._follow_workers(*self._family)
        return self._family

    def finish(self) -> None:
        is_first_rank = self._run is not None and self._run.snapshot().rank == 0
        try:
            self._close()
            closings = [
                each if isinstance(each, _Closing) else _Closing(*each[0]._closing(*each[1])) for each in self._ended
            ]
        finally:
            for folder in self._scratch:
                shutil.rmtree(folder, ignore_errors=True)
        if not is_first_rank:
            return
        shown = [each for each in closings if each.has_work] or closings[-1:]
        if self._json_path:
            _write(self._json_path, ([each for each in shown if each.has_trained] or shown)[-1].json)
        say("".join(each.text for each in shown) + ("" if shown[-1].has_work else f"{_NOTHING}\n"))

    def _close(self) -> None:
        run, family, self._run, self._family = self._run, self._family, None, None
        if run is not None:
            self._ended.append((run, family) if family else _Closing(*run._closing(b"", "")))

    def _folder(self) -> bytes:
        given = self._options.get("log_dir") or os.environ.get("STEPTARE_LOG_DIR", "")
        logs, is_remote = _core.local_path(os.fsencode(given))
        if logs and not is_remote and (os.access(logs, os.W_OK) or not os.path.exists(logs)):
            return os.path.abspath(logs)
        chosen = tempfile.tempdir
        self._scratch.append(os.fsencode(tempfile.mkdtemp(prefix="steptare-")))
        tempfile.tempdir = chosen  # The job may yet set TMPDIR.
        return self._scratch[-1]

    def _prepare_for_sudden_end(self, run: Run) -> None:
        folder, starter = self._family or (b"", "")
        run._at_sudden_end(os.fsencode(self._json_path or ""), folder, starter, folder in self._scratch)


@guarded
def _write(path: str, text: str) -> None:
    with open(path, "w", encoding="utf-8") as file:
        file.write(text)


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
