"""Reports the captures and replays of an accelerator's graphs."""

import weakref
from typing import Any

from steptare._hooks.by_identity import ByIdentity
from steptare._hooks.taps import attach_when_imported, make_tap, never_called
from steptare._script.observer import IN_NOTHING, IN_OTHER, Lane, here, observer, outside_all
from steptare._script.torch_updates import Updates

_CLASSES = {"torch.cuda.graphs": "CUDAGraph", "torch.xpu.graphs": "XPUGraph", "torch.accelerator.graphs": "Graph"}


class Graphs:
    """Those inside a model's call, as a compiler makes them, are that call's own work."""

    def __init__(self, updates: Updates) -> None:
        self._updates = updates
        self._losses = ByIdentity[weakref.ref[Any]]()
        beginning = make_tap(self._before_capture, self._after_beginning)
        ending = make_tap(self._before_ending, never_called)
        replaying = make_tap(self._before_replay, self._after_replay)
        for module, graph in _CLASSES.items():
            attach_when_imported(beginning, module, f"{graph}.capture_begin")
            attach_when_imported(ending, module, f"{graph}.capture_end", f"{graph}.capture_end_pre")
            attach_when_imported(replaying, module, f"{graph}.replay")

    def _before_capture(self, function: object, args: tuple[Any, ...], kwargs: object) -> tuple[Lane, Any] | None:
        if (lane := outside_all()) is None:
            return None
        observer.catch_up()
        return lane, args[0]

    def _after_beginning(self, token: tuple[Lane, Any], result: object, error: object) -> None:
        lane, graph = token
        if error is None:
            lane.capturing, lane.captured_loss = True, None
            lane.loop.begin_capture(id(graph))

    def _before_ending(self, function: object, args: tuple[Any, ...], kwargs: object) -> None:
        if (lane := here()) is None or not lane.capturing:
            return
        try:
            observer.catch_up()
        finally:
            lane.capturing = False
            lane.loop.end_capture()
        lane.calls.clear()
        if lane.captured_loss is not None:
            self._losses.put(args[0], lane.captured_loss)

    def _before_replay(self, function: object, args: tuple[Any, ...], kwargs: object) -> tuple[Lane, Any] | None:
        if (lane := outside_all()) is None or lane.capturing:
            return None
        observer.catch_up()
        lane.loop.begin_replay(id(args[0]))
        lane.inside = IN_OTHER
        return lane, args[0]

    def _after_replay(self, token: tuple[Lane, Any], result: object, error: object) -> None:
        lane, graph = token
        lane.inside = IN_NOTHING
        lane.loop.end_replay()
        if error is None and (loss := self._losses.get(graph)) is not None:
            self._updates.record_loss(lane, loss())
