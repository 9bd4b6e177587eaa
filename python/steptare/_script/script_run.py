"""The one account of a process under `steptare run`: the command's run, or the script's own in its place."""

import dataclasses
import os
import shutil
import sys
import tempfile
import time
from typing import Any

from steptare import Run, Snapshot, _core
from steptare._frameworks.run_holder import Place, RunHolder, fit_to_pickle
from steptare._hooks import tracing
from steptare._hooks.interception import guarded
from steptare._process import lifetime, ranks
from steptare._script import closing
from steptare._script.observer import observer

_DESTINATIONS = ("serve", "log_dir", "push", "textfile")


@dataclasses.dataclass(frozen=True)
class WorkerSettings:
    options: dict[str, Any]
    per_step: dict[str, float]
    folder: str
    # Whether the starter has given up its own exporters.
    exports: bool


class ScriptRun(RunHolder):
    """Prints the table when it finishes, in whichever process is rank 0 and no worker."""

    def __init__(
        self, options: dict[str, Any], json_path: str | None, per_step: dict[str, float] | None = None
    ) -> None:
        super().__init__(None, options)
        self._json_path = json_path
        self._start_ns = time.time_ns()
        self._per_step = per_step or {}
        self._worker: WorkerSettings | None = None
        self._folder: str | None = None  # Of the workers' reports.
        self._is_making = False
        self._is_the_scripts = False
        self._left_to_workers = False
        self._earlier: list[Snapshot] = []

    @classmethod
    def for_worker(cls, settings: WorkerSettings) -> "ScriptRun":
        """It makes a run only once the worker trains, and so knows its rank."""
        holder = cls(settings.options, None, settings.per_step)
        holder._worker, holder._folder = settings, settings.folder
        holder.take_process()
        return holder

    def __reduce__(self) -> tuple[Any, ...]:
        return _of_this_process, (fit_to_pickle(self._options), self._json_path)

    def __deepcopy__(self, memo: object) -> "ScriptRun":
        return _of_this_process(self._options, self._json_path)

    def take_process(self) -> None:
        lifetime.script = self
        observer.prepare = self._prepare

    # The run.

    def _make(self, **options: Any) -> Run:
        if self._worker is not None:
            options = {"rank": 0, "world_size": 1, **options, "merge_ranks": False, "progress": False}
            if not self._worker.exports:
                # The starter serves and pushes for all, and logs the sum of those that have no ranks.
                off = [each for each in _DESTINATIONS if each != "log_dir" or options["world_size"] == 1]
                options |= dict.fromkeys(off, False)
        elif not os.environ.get("STEPTARE_MERGE_RANKS") and self._folder is None:
            options.setdefault("merge_ranks", ranks.ONCE_IMPORTED)
        self._retire()
        self._is_making = True
        try:
            run = Run(**options)
        finally:
            self._is_making = False
        self._follow(run, is_the_scripts=False)
        return run

    def _prepare(self) -> None:
        """A process group that the script has made itself gives this process its place."""
        dist = sys.modules.get("torch.distributed")
        has_group = self._folder is not None and dist is not None and dist.is_available() and dist.is_initialized()
        if self._left_to_workers or (self._is_the_scripts and observer.run is not None):
            return
        if has_group and dist is not None:
            self.settle(self._options["name"], Place(dist.get_rank(), dist.get_world_size(), dist.get_rank()))
        elif observer.run is None:
            self._make(**self._options)

    def settle(self, name: str, place: Place | None) -> None:
        if self._process != os.getpid() and isinstance(lifetime.script, ScriptRun) and lifetime.script is not self:
            # A framework's callback, forked with its holder.
            self.__dict__ = lifetime.script.__dict__
        self._given = self._is_the_scripts and observer.run is not None
        super().settle(name, place)

    def _follow(self, run: Run, *, is_the_scripts: bool) -> None:
        self._run, self._is_the_scripts = run, is_the_scripts
        observer.follow(run)
        for kind, amount in self._per_step.items():
            observer.loop.set_per_step(kind, amount)
        run._stop_detectors.append(self._stop_following)
        if self._folder is not None:
            run._report_to(os.fsencode(self._folder), self._worker is None)
        if self._json_path:
            run._write_json_at_sudden_end(os.fsencode(self._json_path))
        if run.address is not None:
            closing.say(f"steptare: serving http://{run.address}/metrics and the page at http://{run.address}/\n")

    @guarded
    def _stop_following(self) -> None:
        if observer.run is not None and observer.run._finished:
            try:
                observer.catch_up(last=True)
            finally:
                observer.follow(None)

    def _retire(self) -> None:
        """Ends the run for another to take its place. If it saw nothing, readers pass over its log."""
        run, self._run = self._run, None
        if run is None:
            return
        if not self._is_the_scripts and not closing.has_steps(run.snapshot()):
            run._give_way()
        run.finish()
        run._stop_serving()
        if closing.has_steps(snapshot := run.snapshot()):
            self._earlier.append(snapshot)

    def _log_dir(self) -> str | None:
        path, is_remote = _core.local_path(
            os.fsencode(self._options.get("log_dir") or os.environ.get("STEPTARE_LOG_DIR", ""))
        )
        return None if is_remote else os.fsdecode(path)

    # What lifetime.Script asks.

    def make_way(self, name: str, options: dict[str, Any]) -> tuple[str, dict[str, Any], dict[str, Any]] | None:
        if self._is_making or self._process != os.getpid() or (self._is_the_scripts and observer.run is not None):
            return None
        self._retire()
        mine = {key: value for key, value in self._options.items() if key in options and self._worker is None}
        if self._worker is None and not os.environ.get("STEPTARE_MERGE_RANKS"):
            mine["merge_ranks"] = ranks.ONCE_IMPORTED
        given = {key: value for key, value in options.items() if value is not None}
        differs = [key for key in _DESTINATIONS[1:] if key in mine and key in given]
        beside = {
            key: mine[key]
            for key in differs
            if not given[key] or os.path.abspath(given[key]) != os.path.abspath(mine[key])
        }
        if given.get("serve") is False and "serve" in mine:
            del given["serve"]
        return self._options["name"] if name == "run" else name, options | mine | given, beside

    def adopt(self, run: Run) -> None:
        self._follow(run, is_the_scripts=True)

    def current(self) -> None:
        if observer.run is None and self._worker is not None:
            self._prepare()
        if observer.thread and not observer.has_updated and not self._is_the_scripts:
            observer.loop.expect_training(False)

    pause = staticmethod(observer.pause)
    resume = staticmethod(observer.resume)

    # Workers.

    def settings_for_worker(self) -> WorkerSettings:
        if self._folder is None:
            chosen = tempfile.tempdir
            self._folder = tempfile.mkdtemp(prefix="steptare-")
            tempfile.tempdir = chosen  # The job may yet set TMPDIR.
            if observer.run is not None:
                observer.run._report_to(os.fsencode(self._folder), True)
        return WorkerSettings(self._options, self._per_step, self._folder, self._left_to_workers)

    def end_work(self, last: bool) -> None:
        if last:
            self.finish()
        elif self._run is not None and not self._is_the_scripts:
            self._run.finish()

    def leave_to_workers(self) -> None:
        """Lightning trains in processes of its own, and they need the port."""
        self._left_to_workers = True
        self._retire()

    @guarded
    def finish(self) -> None:
        if self._process != os.getpid():
            return
        observer.prepare = None
        folder = os.fsencode(self._folder) if self._folder is not None and self._worker is None else None
        workers = folder and _core.merge_workers(folder, False)
        own = None
        if self._run is not None:
            if workers and not closing.has_steps(self._run.snapshot()):
                self._run._give_way()
            self._run._finalize()
            own = self._run.snapshot()
        if self._worker is not None:
            return
        snapshots = [*self._earlier, *([own] if own is not None else [])]
        if folder is not None:
            try:
                if workers and (job := _core.merge_workers(folder, True)) is not None:
                    snapshots = [job]
                    closing.log_workers(self._log_dir(), job, workers, own, self._start_ns)
            finally:
                shutil.rmtree(folder, ignore_errors=True)
        closing.report(snapshots, self._json_path)


tracing.never_compile(ScriptRun)


def _of_this_process(options: dict[str, Any], json_path: str | None) -> ScriptRun:
    return lifetime.script if isinstance(lifetime.script, ScriptRun) else ScriptRun(options, json_path)
