"""Tells when a process begins another training, as the trials of a sweep do."""

import sys
import time
from typing import Any

from steptare._hooks.by_identity import ByIdentity
from steptare._script.models import Models

# A loop that makes a model in each round would otherwise leave thousands of runs.
_TRAININGS_AT_ONCE = 32
_SECONDS_FOR_ONE_MORE = 5


class Trainings:
    def __init__(self) -> None:
        self.count = 1
        self._start = time.monotonic()
        self._models = ByIdentity[bool]()

    def is_new_model(self, model: object) -> bool:
        """Of one that a framework is about to train."""
        return self._models.get(model) is None and self._models.put(model, True)

    def begins_another(self) -> bool:
        may = self.count < _TRAININGS_AT_ONCE + (time.monotonic() - self._start) / _SECONDS_FOR_ONE_MORE
        self.count += may
        return may


class Optimizers:
    """In a plain loop, a new optimiser begins another training if it has none of the weights that were trained.

    It must also take the place of the first one: that is gone, or was made by the same line. So a probe that is trained
    now and then, or the inner loop of meta-learning, stays in the run.
    """

    def __init__(self, models: Models) -> None:
        self._models = models
        self._first: list[tuple[str, int]] = []

    def begins_another(self, optimizer: Any, has_trained: bool) -> bool:
        models = self._models
        models.forget_dropped_optimizers()
        place = _place()
        is_another = has_trained and (not models.optimizers or place == self._first) and not models.trains(optimizer)
        if is_another or not (has_trained or models.optimizers):
            self._first = place
        return is_another


def _place() -> list[tuple[str, int]]:
    frame, place = sys._getframe().f_back, []
    while frame is not None:
        # Not the optimiser's own lines: a sweep may try several kinds.
        if not frame.f_globals.get("__name__", "").startswith(("steptare.", "torch.optim.")):
            place.append((frame.f_code.co_filename, frame.f_lineno))
        frame = frame.f_back
    return place
