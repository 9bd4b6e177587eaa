"""Measures the processes that a script starts through `multiprocessing`, but for loaders' workers.

Nothing is added to their environment or arguments. A forked one has the hooks already, and a spawned one finds a
request for them in the data that its parent sends first.
"""

import os
import pickle
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from steptare._hooks import imports
from steptare._hooks.taps import make_tap, never_called, take_up
from steptare._process import lifetime
from steptare._run import Run
from steptare._script.starter import Family

# A failure here would end the worker, as when it has another Python.
_BEGIN = """
try:
    import pickle, sys
    loaded, path = set(sys.modules), sys.path[:]
    # Without the working folder, where the job may have modules that are named like those we need.
    sys.path[:] = [*filter(None, path), folder]
    try:
        from steptare._script.script import make_way_for_own_modules
        from steptare._script.script_hooks import begin_in_worker
    finally:
        sys.path[:] = path
    make_way_for_own_modules([name for name in sys.modules if name not in loaded], script_folder)
    begin_in_worker(pickle.loads(settings))
except Exception as error:
    print(f"steptare: this worker is not measured: {error!r}", file=sys.stderr)
"""


DESTINATIONS = ("serve", "log_dir", "push", "textfile", "tensorboard")


class Worker(NamedTuple):
    """What a worker is told. Its runs write ordinary logs, which name the run that started it."""

    options: dict[str, Any]
    per_step: dict[str, float]
    own_family: Family
    # Whether the starter has given up its own exporters.
    exports: bool
    mark: str  # Of the command, in the names of its logs.
    has_workers: bool = True

    def options_for(self, options: dict[str, Any]) -> dict[str, Any]:
        off = dict.fromkeys(("merge_ranks", "progress", *(("log_dir",) if self.exports else DESTINATIONS)), False)
        return {"rank": 0, "world_size": 1, **options, **off}

    def shared_options(self) -> dict[str, Any]:
        return {}

    def begin(self, run: Run) -> None:
        run._log_for(*self.own_family)

    def family(self) -> Family:
        return self.own_family


class _Request:
    def __init__(self, settings: object) -> None:
        self._settings = settings

    def __reduce__(self) -> tuple[Any, ...]:
        folder = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
        # Unpickling the settings imports us, so it waits until the path is safe.
        settings = pickle.dumps(self._settings)
        return exec, (_BEGIN, {"folder": folder, "script_folder": sys.path[:1], "settings": settings})


def _target_module(process: object) -> str:
    return str(getattr(getattr(process, "_target", None), "__module__", ""))


def _note_ending(token: object, result: object, error: BaseException | None) -> None:
    """torch's workers hand their exception to the parent, and then exit."""
    lifetime.ending = (error.__context__ if isinstance(error, SystemExit) and error.code else None) or error


class Workers:
    """`settings` is asked in the parent. `begin` and `end` are called in the worker, around its work, and
    `end(False)` after each task of a pool, which kills its workers.
    """

    def __init__(
        self, settings: Callable[[], object], begin: Callable[[Any], object], end: Callable[[bool], None]
    ) -> None:
        self._ask, self._begin, self._end = settings, begin, end
        self._settings: object = None
        self._parent = os.getpid()
        imports.when_imported("multiprocessing.process", self._watch_processes)
        imports.when_imported("multiprocessing.spawn", self._watch_spawning)

    def _watch_processes(self, module: Any) -> None:
        make_tap(self._before_start, never_called, module.BaseProcess.start)
        self._runs = make_tap(take_up, _note_ending)
        self._results = make_tap(self._before_result, never_called)
        make_tap(self._before_work, self._after_work, module.BaseProcess._bootstrap)

    def _watch_spawning(self, module: Any) -> None:
        make_tap(take_up, self._add_request, module.get_preparation_data)

    def _before_start(self, function: object, args: tuple[Any, ...], kwargs: object) -> None:
        self._settings = None
        if not _target_module(args[0]).startswith(("torch.utils.data", "torchdata")) and not sys.is_finalizing():
            self._settings, self._parent = self._ask(), os.getpid()

    def _add_request(self, args: object, data: Any, error: object) -> None:
        if error is None and self._settings is not None:
            data["steptare"] = _Request(self._settings)

    def _before_work(self, function: object, args: tuple[Any, ...], kwargs: object) -> bool | None:
        if self._parent != os.getpid():
            if self._settings is None:
                return None
            self._begin(self._settings)
        self._runs.attach(type(args[0]).run)
        if _target_module(args[0]) == "multiprocessing.pool":
            self._results.attach(sys.modules["multiprocessing.queues"].SimpleQueue.put)
        return True

    def _before_result(self, function: object, args: object, kwargs: object) -> None:
        self._end(False)

    def _after_work(self, token: object, status: object, error: object) -> None:
        self._end(True)
