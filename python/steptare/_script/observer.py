"""What the observers of torch, JAX and loaders share: the run's state machine, and which thread is the loop's."""

import threading
from collections.abc import Callable

from steptare import _core
from steptare._hooks import taps
from steptare._run import Run

# The traits of a call: ModelCall in trainer/inference/observed.h.
TRAINED, EVAL_MODE, GRADIENTS, DERIVED, AXIS_GUESSED, TOKENS_GUESSED, MAY_EVALUATE = (1 << bit for bit in range(7))

# What the loop's thread can be inside. Only the outermost is reported.
IN_CALL, IN_BACKWARD, IN_OTHER = 1, 2, 3


class Observer:
    """There is one in a process, since taps are for good. Without a run it reports nothing."""

    def __init__(self) -> None:
        self.run: Run | None = None
        self.loop: _core.InferredLoop = None  # type: ignore[assignment]
        # The loop's thread; zero while nothing is to be reported.
        self.thread = 0
        self.inside: int | None = None
        self.has_updated = False
        # Makes a run, or a better placed one, and has it followed. Called wherever training may be about to begin.
        self.prepare: Callable[[], None] | None = None
        # Ends the run and begins another, where runs are ours to make.
        self.next_training: Callable[[], object] = bool
        # Each reports what can be noticed only afterwards, such as an update by hand.
        self.catch_ups: list[Callable[[bool], None]] = []
        self.is_behind = False  # Whether one of them may have an update to report.
        self.resets: list[Callable[[], None]] = []
        self._owner = threading.current_thread()
        self._pauses = 0

    def follow(self, run: Run | None) -> None:
        self.run, self.thread, self.inside, self.has_updated = run, 0, None, False
        if run is not None:
            self.loop = _core.inferred_loop(run)
            self.loop.pause(self._pauses > 0)
            self._take(threading.current_thread())
        for reset in self.resets:
            reset()

    def forget_parent(self) -> None:
        self.prepare, self.next_training, self._pauses = None, bool, 0
        self.follow(None)

    def recover(self) -> None:
        if threading.get_ident() == self.thread:
            self.inside = None

    def catch_up(self, last: bool = False) -> None:
        if self.thread:
            for each in self.catch_ups:
                each(last)

    def pause(self) -> None:
        """A framework drives the loop, until as many calls of `resume`."""
        self.catch_up(last=True)
        self._pauses += 1
        self.thread = 0
        if self.run is not None:
            self.loop.pause(True)

    def resume(self) -> None:
        self._pauses = max(self._pauses - 1, 0)
        if self.run is not None and not self._pauses:
            self.loop.pause(False)
            self._take(self._owner)

    def admits_training(self) -> bool:
        """For a thread that is about to train: whether it is the loop's, or may become that."""
        here = threading.current_thread()
        if self._pauses or (self.inside is not None and self._owner.is_alive()):
            return False
        if not self.has_updated and self.prepare is not None:
            self.prepare()
        if self.run is None:
            return False
        if here is not self._owner and (not self.has_updated or not self._owner.is_alive()):
            self.inside = None
            self._take(here)
        return here is self._owner

    def _take(self, thread: threading.Thread) -> None:
        self._owner = thread
        self.thread = 0 if self._pauses else thread.ident or 0


observer = Observer()
taps.recoveries.append(observer.recover)
