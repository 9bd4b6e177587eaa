"""Keeps threads of ours out of the job's sight."""

import _thread
import functools
import os
import signal
import warnings
from collections.abc import Callable
from typing import Any

from steptare import _core
from steptare._hooks.taps import make_tap

# A crash handler must see these, so they are never blocked.
FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}


def start(work: Callable[[], object]) -> Callable[[float], object]:
    """Gives a function that waits for its end, for at most so many seconds.

    `threading` does not list it, so a script that joins all threads does not wait for it. It takes no signals.
    """
    unnamed, at_work = _thread.allocate_lock(), _thread.allocate_lock()
    unnamed.acquire()
    at_work.acquire()

    def run() -> None:
        try:
            _core.name_own_thread()
            unnamed.release()
            work()
        finally:
            at_work.release()

    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - FAULTS)
        _thread.start_new_thread(run, ())
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    unnamed.acquire(timeout=1)  # Until then it looks like one of the job's.
    return lambda seconds: at_work.acquire(timeout=seconds)


class _OnlyForOurThreads:
    """Stands where a filter has its pattern, since libraries end their threads only as the fork begins."""

    def match(self, message: str) -> bool:
        return "is multi-threaded, use of fork" in message and _core.threads_of_the_job() == 1


_FILTER: Any = ("ignore", _OnlyForOurThreads(), DeprecationWarning, None, 0)


def _before_fork(*call: object) -> Any:
    filters: Any = warnings.filters
    filters.insert(0, _FILTER)
    return filters


@functools.cache
def keep_from_fork_warning() -> None:
    """Python warns when a process with several threads forks. A job that has only one of its own is not warned."""
    make_tap(_before_fork, lambda filters, *_: filters.remove(_FILTER), os.fork, os.forkpty)
