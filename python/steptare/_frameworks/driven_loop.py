"""A loop that another library runs, followed through its hooks."""

import enum

from steptare import LoopScope, Run, Scope


class _Place(enum.Enum):
    CLOSED = enum.auto()
    FETCH = enum.auto()
    BODY = enum.auto()
    BETWEEN = enum.auto()


class DrivenLoop:
    """Takes the events in any order, since hooks can be skipped; the first one opens the loop.

    A step may hold several fetches and bodies. From its end to the next fetch, time is `other`.
    """

    def __init__(self, run: Run, prefix: str) -> None:
        self._run = run
        self._prefix = prefix
        self._loop: LoopScope
        self._scope: Scope | None = None
        self._place = _Place.CLOSED

    @property
    def in_step(self) -> bool:
        return self._place is _Place.BODY

    def begin_fetch(self) -> None:
        self._arrive()
        if self.in_step:
            self._scope = self._run.time("data_wait")
        else:
            self._place = _Place.FETCH

    def begin_body(self) -> None:
        self._arrive()
        if not self.in_step:
            self._loop.begin_body()
            self._place = _Place.BODY

    def end_step(self) -> None:
        if self.in_step:
            self._arrive()
            self._loop.end_body()
            self._place = _Place.BETWEEN
            self._scope = self._run.time("other")

    def close(self) -> None:
        if self._place is not _Place.CLOSED:
            self._arrive()
            self._loop.close()
            self._place = _Place.CLOSED

    def _arrive(self) -> None:
        if self._scope is not None:
            self._scope.close()
            self._scope = None
        if self._place is _Place.CLOSED:
            self._loop = self._run.open_loop(self._prefix)
            self._loop.begin_fetching()
            self._place = _Place.FETCH
