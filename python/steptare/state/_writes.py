"""Writes in the background, which a signal handler may start and wait for at any moment.

So the caller takes no lock that a write needs, and runs none of the `threading` module, which takes several. A write is
listed in one step, and whoever waits for it also starts it: the call that listed it may never go on.
"""

import _thread
import logging
import math
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from steptare._hooks import faults

_unfinished: list["Write"] = []
_exiting = False


class Write:
    """Comes after the earlier ones of the same owner or to the same path. In a forked child it counts as done.

    `work` gives its failure, if it has one, which is logged.
    """

    def __init__(self, owner: object, path: Path, work: Callable[[], Exception | None]) -> None:
        self._owner, self._path, self._work = owner, path, [work]
        self._writer: int | None = None
        self._deadline = math.inf
        self._busy = _thread.allocate_lock()
        self._busy.acquire()
        _unfinished.append(self)
        self._launch()
        if _exiting:
            self.wait()

    def wait(self) -> None:
        if self._work:
            self._launch()
        # The lock wakes the first who waits; any other looks again.
        while self in _unfinished and self._writer != _thread.get_ident() and time.monotonic() < self._deadline:
            self._busy.acquire(timeout=0.02)

    def _launch(self) -> None:
        try:
            _thread.start_new_thread(self._run, ())
        except RuntimeError as error:
            faults.pass_on(error)
            self._run()

    def _run(self) -> None:
        try:
            work = self._work.pop()
        except IndexError:
            return
        try:
            self._writer = _thread.get_ident()
            everyone = _unfinished.copy()
            for earlier in everyone[: everyone.index(self)]:
                if earlier._owner is self._owner or earlier._path == self._path:
                    earlier.wait()
            if failure := work():
                self._deadline = time.monotonic() + 1  # The waiting handler may have interrupted the logger.
                logging.getLogger("steptare").error("%s", failure)
        finally:
            del work
            _unfinished.remove(self)
            self._busy.release()


def writes_of(owner: object) -> list[Write]:
    return [write for write in _unfinished.copy() if write._owner is owner]


def _finish_all() -> None:
    global _exiting
    _exiting = True
    for write in _unfinished.copy():
        write.wait()


os.register_at_fork(after_in_child=_unfinished.clear)
try:
    # Unlike atexit, this is also run by a process of `multiprocessing`.
    threading._register_atexit(_finish_all)  # type: ignore[attr-defined]
except RuntimeError:
    _exiting = True
