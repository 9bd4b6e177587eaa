"""The run behind a framework's hooks: the user's own, or one made once the process knows its place in the job."""

import contextlib
import inspect
import os
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from steptare._hooks.faults import warn
from steptare._process import lifetime
from steptare._process.exporting import ExporterOptions
from steptare._run import Run

_OPTIONS = [
    *(name for name, each in inspect.signature(Run).parameters.items() if each.kind is not each.VAR_KEYWORD),
    *ExporterOptions.__annotations__,
]


def fit_to_pickle(options: dict[str, Any]) -> dict[str, Any]:
    """A pickle may be saved and passed around, so it has no password. One that starts a worker goes only there."""
    context = sys.modules.get("multiprocessing.context")
    if context is not None and context.get_spawning_popen() is not None:
        return options
    options = dict(options)
    if options.pop("serve_auth", None) is not None:
        options["serve"] = False  # It must not be served without.
    if isinstance(push := options.get("push"), str | bytes):
        options["push"] = re.sub(r"^(\s*https?://)?.*@", r"\1", os.fsdecode(push), flags=re.DOTALL)
    return options


class Place(NamedTuple):
    rank: int
    world_size: int
    replica: int | None
    local_rank: int | None = None


class RunHolder:
    def __init__(self, run: Run | None, options: Mapping[str, Any]) -> None:
        if run is not None and not isinstance(run, Run):
            raise TypeError(f"run is {run!r}: give a steptare.Run, or name=... to name a new one")
        if run is not None and options:
            raise TypeError(f"options for a new run ({', '.join(options)}) came with a run: give them to that run")
        if unknown := [name for name in options if name not in _OPTIONS]:
            raise TypeError(f"{unknown[0]!r} is not an option of steptare.Run: give any of {', '.join(_OPTIONS)}")
        self._run = run
        self._given = run is not None
        self._options = dict(options)
        self._process = os.getpid()

    @property
    def run(self) -> Run:
        if self._run is None:
            self._run = self._make(**{"name": "run", **self._options})
        return self._run

    def _make(self, **options: Any) -> Run:
        return Run(**options)

    @contextlib.contextmanager
    def driven(self) -> Iterator[None]:
        """While a framework runs the loop, `steptare run` infers nothing."""
        if (script := lifetime.script) is not None:
            script.pause()
        try:
            yield
        finally:
            if script is not None:
                script.resume()

    def settle(self, name: str, place: Place | None) -> None:
        """Makes sure of a live run, at this place if there is one. The user's options win over both arguments."""
        if self._process != os.getpid():
            self._options = self._options_for_another_process()
            self._run, self._given, self._process = None, False, os.getpid()
        if self._given:
            return
        if any(field in self._options for field in Place._fields[:2]):
            place = None
        if self._run is not None and not (now := self._run.snapshot()).finished:
            wanted = place and place._replace(
                **{key: self._options[key] for key in Place._fields[2:] if key in self._options}
            )
            here = Place(now.rank, now.world_size, now.replica, now.local_rank)
            if wanted is None or all(each in (None, own) for each, own in zip(wanted, here, strict=True)):
                return
            if now.global_step != now.first_step:
                warn(f"the run already has steps as rank {now.rank} of {now.world_size}, so it ignores new ranks")
                return
            self._run.finish()
        self._run = self._make(**{"name": name, **(place._asdict() if place else {}), **self._options})

    def before_training(self, model: object) -> None:
        """Under `steptare run`, another model gets another run."""

    def finish(self) -> None:
        """Ends the run, unless it is the user's."""
        if self._run is not None and not self._given:
            self._run.finish()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (None, fit_to_pickle(self._options_for_another_process()))

    def __deepcopy__(self, memo: object) -> "RunHolder":
        return type(self)(None, self._options_for_another_process())

    def _options_for_another_process(self) -> dict[str, Any]:
        """A run stays in its process, so a copy of the holder makes its own."""
        return {"name": self.run.snapshot().run} if self._given else self._options
