"""A measured process that is no worker: where its workers log, and what is said at its end."""

import contextlib
import os
import sys
from typing import Any, NamedTuple

from steptare import _core
from steptare._process import outcomes
from steptare._run import Run


class Family(NamedTuple):
    """The folder in which the workers of one run write their logs, and that run's id."""

    folder: bytes
    starter: str


class Starter:
    """It may make several runs one after another. With a `command` it has the last word; else another process has."""

    def __init__(
        self, options: dict[str, Any], folder: str = "", mark: str = "", command: _core.Command | None = None
    ) -> None:
        self.mark = mark  # In the names of its own and its workers' logs.
        self.command = command
        self._options = options
        self._folder = os.fsencode(folder)
        self._run: Run | None = None
        self._family: Family | None = None
        self._served = ""

    @property
    def has_workers(self) -> bool:
        return self._family is not None

    def options_for(self, options: dict[str, Any]) -> dict[str, Any]:
        is_rank_of_its_workers = self.has_workers and options.get("world_size", 1) > 1
        return options | {"log_dir": False, "merge_ranks": False} if is_rank_of_its_workers else options

    def shared_options(self) -> dict[str, Any]:
        return self._options

    def begin(self, run: Run) -> None:
        own = run.snapshot()
        if self._family is not None and own.world_size > 1:
            run._log_for(*self._family)
            run._follow_workers(*self._family)
        else:
            self._close()
        self._run = run
        self._prepare_for_sudden_end(run)
        if self.command is None:
            return
        self.command.follow(run)
        whose = "" if own.world_size == 1 else f", rank {own.rank} alone" if own.rank else ", the whole job"
        if run.address is not None and run.address != self._served:
            say(f"steptare{whose}: serving http://{run.address}/metrics and the page at http://{run.address}/\n")
            self._served = run.address
            if "serve" in self._options and not own.local_rank:
                self._options["serve"] = run.address  # The next run keeps the port.

    def family(self) -> Family | None:
        if self._family is None and self._folder and (run := self._run) is not None:
            self._family = Family(self._folder, run._own_id())
            self._prepare_for_sudden_end(run)
            if not run._finished and run.snapshot().world_size == 1:
                run._follow_workers(*self._family)
        return self._family

    def finish(self, ran_a_script: bool = True) -> None:
        run = self._run
        # A process that only started the training, or only looked at a model, leaves no run.
        is_aside = self.command.look_below() if self.command is not None else outcomes.uncaught() is None
        if run is not None:
            if is_aside:
                run._give_way(self.command is not None)
            run._finalize()
        self._close()
        if self.command is not None:
            say(self.command.end(run is None or run.snapshot().rank == 0, ran_a_script))

    def give_up(self) -> None:
        if self.command is not None:
            self.command.end(False, False)

    def _close(self) -> None:
        run, family, self._run, self._family = self._run, self._family, None, None
        if run is not None and self.command is not None:
            self.command.add(run, *(family or (b"", run._own_id())))

    def _prepare_for_sudden_end(self, run: Run) -> None:
        if self.command is not None:
            self.command.at_sudden_end(run, *(self._family or (b"", run._own_id())))
        elif self.mark:
            run._end_quietly()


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
