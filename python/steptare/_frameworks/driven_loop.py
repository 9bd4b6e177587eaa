"""A loop that another library runs, followed through its hooks."""

from steptare import LoopScope, Run, Scope


class DrivenLoop:
    """Takes the events in any order, since hooks can be skipped; the first one opens the loop.

    A step may hold several fetches and bodies. From its end to the next fetch, time is `other`.
    """

    def __init__(self, run: Run, prefix: str) -> None:
        self._run = run
        self._prefix = prefix
        self._loop: LoopScope | None = None
        self._scope: Scope | None = None
        self.in_step = False

    def begin_fetch(self) -> None:
        self._arrive()
        if self.in_step:
            self._scope = self._run.time("data_wait")

    def begin_body(self) -> None:
        loop = self._arrive()
        if not self.in_step:
            loop.begin_body()
            self.in_step = True

    def end_step(self) -> None:
        if self.in_step:
            self._arrive().end_body()
            self.in_step = False
            self._scope = self._run.time("other")

    def close(self) -> None:
        if self._loop is not None:
            self._arrive().close()
            self._loop, self.in_step = None, False

    def _arrive(self) -> LoopScope:
        if self._scope is not None:
            self._scope.close()
            self._scope = None
        if self._loop is None:
            loop = self._run.open_loop(self._prefix)
            loop.begin_fetching()
            self._loop = loop
        return self._loop
