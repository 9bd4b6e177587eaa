"""What the observers of torch, JAX and loaders share: the run, and a lane for each thread that trains."""

import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

from steptare import _core
from steptare._hooks import taps
from steptare._run import Run

if TYPE_CHECKING:
    from steptare._script.loaders import Pass
    from steptare._script.models import Witness

# The traits of a call: ModelCall in trainer/inference/observed.h.
TRAINED, EVAL_MODE, GRADIENTS, DERIVED, AXIS_GUESSED, TOKENS_GUESSED, SCORES = (1 << bit for bit in range(7))

# What a thread can be inside: Lane::Inside in python/binding/lane.h.
IN_NOTHING, IN_CALL, IN_BACKWARD, IN_OTHER = range(4)

_MOST_LANES = 64


class Lane(_core.Lane):
    """One thread's loop. Its base has what a usual step needs."""

    def __init__(self, run: Run, is_first: bool) -> None:
        super().__init__(run, is_first)
        self.thread = threading.get_ident()
        self.is_taken = False  # From the thread that made the run, by one that trains.
        self.passes: dict[int, Pass] = {}  # By the identity of the iterator.
        self.gave_tokens = False  # Whether the latest batch told its own.
        # For updates by hand: whether a backward awaits one, and what would show it.
        self.unapplied = False
        self.witness: Witness | None = None
        self.has_backward = False
        self.guessing = False
        self.captured_loss: weakref.ref[Any] | None = None
        self.jax: Any = None


# The calling thread's, or None while nothing is to be reported of it.
here = cast("Callable[[], Lane | None]", _core.lane)


def outside_all() -> Lane | None:
    """The calling thread's lane, unless it is inside a call, a backward, a fetch or a save."""
    lane = here()
    return None if lane is None or lane.inside else lane


class Observer:
    """There is one in a process, since taps are for good. Without a run it reports nothing."""

    def __init__(self) -> None:
        self.run: Run | None = None
        self.lanes: list[Lane] = []
        self.has_updated = False
        # Makes a run, or a better placed one, and has it followed. Called wherever training may be about to begin.
        self.prepare: Callable[[], None] | None = None
        # Ends the run and begins another, where runs are ours to make.
        self.next_training: Callable[[], object] = bool
        # Each reports what can be noticed only afterwards, such as an update by hand.
        self.catch_ups: list[Callable[[Lane, bool], None]] = []
        self.resets: list[Callable[[], None]] = []
        self.pauses = 0

    def follow(self, run: Run | None) -> None:
        self.run, self.has_updated = run, False
        self.lanes = [] if run is None else [Lane(run, is_first=True)]
        _core.keep_taps_on(False)
        self._publish()
        for reset in self.resets:
            reset()

    def forget_parent(self) -> None:
        self.prepare, self.next_training, self.pauses = None, bool, 0
        self.follow(None)

    def recover(self) -> None:
        if (lane := here()) is not None:
            lane.inside, lane.in_update = IN_NOTHING, False

    def catch_up(self, last: bool = False) -> None:
        for lane in self.lanes if last and not self.pauses else filter(None, [here()]):
            for each in self.catch_ups:
                each(lane, last)

    def expect_nothing(self) -> None:
        """What was read of earlier calls may no longer hold."""
        for lane in self.lanes:
            lane.expect_nothing()

    def pause(self) -> None:
        """A framework drives the loop, until as many calls of `resume`."""
        self.catch_up(last=True)
        self.pauses += 1
        self._publish()

    def resume(self) -> None:
        self.pauses = max(self.pauses - 1, 0)
        self._publish()

    def is_at_work(self) -> bool:
        """Whether any thread is inside something, such as a model's call, where a compiler may be tracing."""
        return any(lane.inside for lane in self.lanes)

    def abandoned_lane(self) -> Lane | None:
        """One whose thread has ended."""
        alive = {each.ident for each in threading.enumerate()}
        return next((each for each in self.lanes if each.thread not in alive), None)

    def admit(self) -> Lane | None:
        """For a thread without a lane that is about to train."""
        if self.pauses:
            return None
        if not self.has_updated and self.prepare is not None and len(self.lanes) < 2:
            self.prepare()
        if self.run is None or here() is not None:
            return here()
        threading.current_thread()  # So that one of another library's making is listed.
        _core.keep_taps_on(True)
        first = self.lanes[0]
        lane = self.abandoned_lane() or (None if first.inside or first.is_taken or first.loop.is_under_way else first)
        if lane is not None:
            lane.is_taken, lane.thread, lane.inside = True, threading.get_ident(), IN_NOTHING
        elif len(self.lanes) < _MOST_LANES:
            self.lanes.append(lane := Lane(self.run, is_first=False))
            self._publish()
        else:
            first.loop.leave_out_threads()
        return lane

    def _publish(self) -> None:
        if self.run is not None:
            self.run._pause_inference(self.pauses > 0)
        _core.set_lanes([] if self.pauses else self.lanes)


observer = Observer()
taps.recoveries.append(observer.recover)
