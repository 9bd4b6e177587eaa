"""The runs of this process: those still open are finished at exit, and a new run takes over an old one's port."""

import atexit
import os
import sys
import weakref
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from steptare._run import Run


class Script(Protocol):
    """`steptare run`, where this process is under it, or what stands in for it in a program that asks for inference."""

    takes_every_run: bool

    def make_way(self, name: str, options: dict[str, Any]) -> tuple[str, dict[str, Any], dict[str, Any]] | None:
        """For a run that the script makes: its name, its options, and more places to export to. Or None."""

    def adopt(self, run: "Run") -> None: ...
    def current(self) -> None:
        """The script asks for the current run."""

    def pause(self) -> None: ...
    def resume(self) -> None: ...


script: Script | None = None
# What ended the script, where `steptare run` has seen that.
ending: BaseException | None = None
# When the start-up began that no run has booked: it was before the first, or in one that made way.
unbooked_since: float | None = None
_runs: list[weakref.ref["Run"]] = []


def _alive() -> list["Run"]:
    return [run for reference in _runs if (run := reference()) is not None]


def take_start_up() -> float:
    """The seconds since `unbooked_since`, for the next run alone."""
    global unbooked_since
    since, unbooked_since = unbooked_since, None
    return 0.0 if since is None else os.times().elapsed - since


def register(run: "Run") -> None:
    _runs[:] = [weakref.ref(each) for each in (*_alive(), run)]


def innermost() -> "Run | None":
    """As torch.compile can trace it."""
    for reference in reversed(_runs):
        run = reference()
        if run is not None and not run._finished:
            return run
    return None


def _endpoint(run: "Run") -> tuple[object, ...]:
    return run._name, run._serve, run._snapshot().rank


def free_ports(new: "Run") -> None:
    """A finished run serves its last figures only until the next one starts.

    A notebook cell that is run again makes the same run again while the old one, never closed, still has the port.
    """
    fixed_port = isinstance(new._serve, bytes) and new._serve.split(b":")[-1] not in (b"", b"0")
    for run in _alive():
        if run._finished or (fixed_port and _endpoint(run) == _endpoint(new)):
            run._stop_serving()


def importing_for_a_worker() -> bool:
    """Whether a spawned process, such as a data loader's, is importing the main module of its parent."""
    multiprocessing = sys.modules.get("multiprocessing")
    return multiprocessing is not None and getattr(multiprocessing.current_process(), "_inheriting", False)


@atexit.register
def finish_all() -> None:
    for run in reversed(_alive()):
        run._finalize()


os.register_at_fork(after_in_child=_runs.clear)
os.register_at_fork(after_in_child=take_start_up)
