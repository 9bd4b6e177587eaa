"""The runs that listen to one set of process-wide taps. The taps rest while there are none."""

import os
import weakref
from collections.abc import Callable
from typing import Any

from steptare import _core


class Listeners:
    def __init__(self) -> None:
        self._runs: list[weakref.ref[_core.Run]] = []
        self._taps: list[_core.Tap] = []
        os.register_at_fork(after_in_child=lambda: self._set([]))

    def add(self, run: _core.Run) -> Callable[[], None]:
        """Returns what ends that, which may be called again."""
        self._set([*self._runs, reference := weakref.ref(run)])
        return lambda: self._set([each for each in self._runs if each is not reference])

    def remove(self, run: _core.Run) -> None:
        self._set([each for each in self._runs if each() is not run])

    def runs(self) -> list[_core.Run]:
        return [run for reference in self._runs if (run := reference()) is not None]

    def on_this_thread(self) -> list[Any]:
        return [run for run in self.runs() if run._is_on_loop_thread()]

    def control(self, tap: _core.Tap) -> _core.Tap:
        self._taps.append(tap)
        tap.enabled = bool(self._runs)
        return tap

    def _set(self, runs: list[weakref.ref[_core.Run]]) -> None:
        self._runs = runs
        for tap in self._taps:
            tap.enabled = bool(runs)
