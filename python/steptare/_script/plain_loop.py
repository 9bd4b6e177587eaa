"""Infers phases, steps and samples of a plain PyTorch loop from its DataLoader fetches and optimiser updates.

Booked time is final, so a loop's prefix is chosen at its first fetch, from clues. If the loop then proves the choice
wrong, the rest goes to the right prefix, and the notes say so.
"""

import contextlib
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from steptare._frameworks.batch_work import Work, work_of
from steptare._frameworks.driven_loop import DrivenLoop
from steptare._frameworks.run_holder import RunHolder
from steptare._hooks.interception import Around, Call, guarded
from steptare._script.plain_loop_clues import TorchClues, calling_line

_TRAIN, _EVAL, _UNKNOWN = "train", "eval", "loop"


@dataclass(eq=False)
class Feed:
    """One pass over a loader."""

    loader: Any
    prefix: str = ""
    line: str = ""
    # What makes two passes the same loop.
    key: tuple[object, ...] = ()
    batches: int = 0
    samples_left: int | None = None


@dataclass(eq=False)
class _Stretch:
    """An open loop of the account, and what has happened in its open step."""

    prefix: str
    loop: DrivenLoop
    graph_mark: object = None
    feeds: list[Feed] = field(default_factory=list)
    last_feed: Feed | None = None
    # Fetched, but not known to have been used.
    held: list[Work] = field(default_factory=list)
    optimizers: set[int] = field(default_factory=set)
    # Set where updates come without batches: this one's updates then end the steps.
    leading_optimizer: int | None = None


class PlainLoops:
    """Follows the main thread of this process, except while a framework drives the loop."""

    clues: TorchClues

    def __init__(self, holder: RunHolder) -> None:
        self._holder = holder
        holder.on_driven = self.close
        self._owner: tuple[int, int] | None = (os.getpid(), threading.get_ident())
        self._busy = False
        self._stretches: list[_Stretch] = []
        self._preparation = contextlib.ExitStack()
        self._has_begun = False
        self._proven: dict[tuple[object, ...], str] = {}
        self._stray_updates = 0
        self._notes: dict[object, str] = {}

    @property
    def watching(self) -> bool:
        here = (os.getpid(), threading.get_ident())
        return here == self._owner and not self._busy and not self._holder.is_driven

    def notes(self) -> list[str]:
        return list(self._notes.values())

    @guarded
    def close(self) -> None:
        self._has_begun = True
        if self.watching:
            self._close_from(0)
            self._preparation.close()

    def stop(self) -> None:
        self.close()
        self._owner = None

    # Events.

    def making(self, feed: Feed, call: Call) -> Around:
        with self._at_work():
            prefix, _ = self._guess(feed)
            with self._holder.run.phase(prefix), self._holder.run.time("data_wait"):
                yield

    def fetching(self, feed: Feed, call: Call) -> Around:
        if not self.watching:
            return
        with self._at_work():
            stretch = self._begin_fetch(feed)
            try:
                batch = yield
            except GeneratorExit:
                self._close_from(self._stretches.index(stretch))
                raise
            self._begin_body(stretch, feed, batch)

    def saving(self, call: Call) -> Around:
        with self._holder.run.time("checkpoint") if self.watching else contextlib.nullcontext():
            yield

    @guarded
    def on_dropped(self, feed: Feed) -> None:
        if not self.watching:
            return
        with self._at_work():
            for index, stretch in enumerate(self._stretches):
                # `next(iter(loader))` at each step drops the iterator before its batch is used.
                if feed is stretch.last_feed and (stretch.leading_optimizer is None or feed.batches > 1):
                    self._close_from(index)

    @guarded
    def on_optimizer(self) -> None:
        if self.watching and not self._has_begun:
            self._close_from(0)
            self._has_begun = True
            self._preparation.enter_context(self._holder.run.phase(_TRAIN))
            self._preparation.enter_context(self._holder.run.time("prepare"))

    @guarded
    def on_update(self, optimizer: object) -> None:
        if not self.watching:
            return
        with self._at_work():
            if self._stretches and self._stretches[0].prefix != _TRAIN:
                self._correct(self._stretches[0], _TRAIN, "an optimiser stepped in it")
            elif self._stretches or self._starts_training_without_loader():
                self._count_update(self._reach(_TRAIN), id(optimizer))

    @contextlib.contextmanager
    def _at_work(self) -> Iterator[None]:
        """Keeps out loaders inside loaders, and finalisers that the collector runs in the middle of our work."""
        self._busy = True
        try:
            yield
        finally:
            self._busy = False

    # Which prefix.

    def _guess(self, feed: Feed) -> tuple[str, str]:
        clues = self.clues
        no_grad, eval_mode = clues.gradients_are_off(), clues.model_is_in_eval_mode()
        feed.line = calling_line()
        feed.key = (feed.line, no_grad, eval_mode, id(feed.loader.dataset))
        trained = [key for key, prefix in self._proven.items() if prefix == _TRAIN]
        shuffled = clues.looks_like_training_data(feed.loader)
        if feed.key in self._proven:
            return self._proven[feed.key], "as before"
        if no_grad:
            return _EVAL, "gradients are off"
        if not clues.has_optimizer:
            return _UNKNOWN, "there is no torch optimiser"
        # A pretrained model comes in eval mode, and is often trained in it.
        if eval_mode and (trained or not shuffled):
            return _EVAL, "the model is in eval mode"
        if trained and not shuffled and not any(key[:3] == feed.key[:3] for key in trained):
            return _EVAL, "another loop does the training"
        return _TRAIN, "an optimiser exists, though none stepped in it"

    def _prove_training(self, feed: Feed) -> None:
        if self._proven.get(feed.key) != _TRAIN:
            self._proven[feed.key] = _TRAIN
            self._note(feed, "an optimiser steps in it")

    def _correct(self, stretch: _Stretch, prefix: str, reason: str) -> None:
        feeds = list(stretch.feeds)
        self._close_from(self._stretches.index(stretch), used=True)
        for feed in feeds:
            self._notes.pop((feed.line, feed.prefix), None)
            self._notes[feed.line, "corrected"] = (
                f"the loop at {feed.line} was taken for {feed.prefix} until {reason}: "
                f"{feed.batches} of its batches stay booked there"
            )
            feed.prefix = self._proven[feed.key] = prefix
            self._note(feed, reason)

    def _note(self, feed: Feed, reason: str) -> None:
        self._notes[feed.line, feed.prefix] = f"inferred {feed.prefix} for the DataLoader loop at {feed.line}: {reason}"

    # Stretches. Training is never inside another loop, so if it is open it is the first.

    def _reach(self, prefix: str) -> _Stretch:
        for index, stretch in enumerate(self._stretches):
            if stretch.prefix == prefix:
                self._close_from(index + 1)
                return stretch
        self._close_from(1 if self._stretches and self._stretches[0].prefix == _TRAIN else 0)
        self._preparation.close()
        self._stretches.append(_Stretch(prefix, DrivenLoop(self._holder.run, prefix)))
        return self._stretches[-1]

    def _close_from(self, index: int, *, used: bool = False) -> None:
        while len(self._stretches) > index:
            stretch = self._stretches.pop()
            if stretch.prefix == _TRAIN:
                in_use = self._has_trained(stretch)
            else:
                # One batch and no more is a look at the data.
                in_use = any(feed.batches > 1 for feed in stretch.feeds)
            if used or in_use:
                self._add_held(stretch)
                if stretch.optimizers or stretch.prefix != _TRAIN:
                    stretch.loop.end_step()
            stretch.loop.close()

    def _has_trained(self, stretch: _Stretch) -> bool:
        return bool(stretch.optimizers) or stretch.graph_mark != self.clues.graph_mark()

    def _add_held(self, stretch: _Stretch) -> None:
        held, stretch.held = stretch.held, []
        for work in held:
            self._holder.run.add(**work)

    def _end_step(self, stretch: _Stretch) -> None:
        self._add_held(stretch)
        stretch.loop.end_step()
        stretch.feeds.clear()
        stretch.optimizers.clear()

    # Steps.

    def _begin_fetch(self, feed: Feed) -> _Stretch:
        if not feed.prefix:
            self._begin_feed(feed)
        stretch = self._reach(feed.prefix)
        if stretch.prefix != _TRAIN:
            if feed in stretch.feeds:
                self._end_step(stretch)
        elif stretch.optimizers:
            self._end_step(stretch)
        elif self._has_trained(stretch):
            self._add_held(stretch)
        elif stretch.feeds == [feed] and self._may_be_evaluation(feed):
            self._correct(stretch, _EVAL, "a batch went by without gradients")
            stretch = self._reach(_EVAL)
        stretch.loop.begin_fetch()
        return stretch

    def _begin_feed(self, feed: Feed) -> None:
        feed.prefix, reason = self._guess(feed)
        feed.samples_left = self.clues.planned_samples(feed.loader)
        if (feed.line, feed.prefix) not in self._notes:
            self._note(feed, reason)
        top = self._stretches[-1] if self._stretches else None
        # Loaders on one line are zipped. From another line, what is open is an iterator that was never finished.
        if top and top.prefix == feed.prefix != _TRAIN and all(other.line != feed.line for other in top.feeds):
            self._close_from(len(self._stretches) - 1)

    def _may_be_evaluation(self, feed: Feed) -> bool:
        """Training, too, may fetch twice in a row: to read ahead, or to gather the batches of a step."""
        if self._proven.get(feed.key) == _TRAIN:
            return False
        return _TRAIN in self._proven.values() or not self.clues.looks_like_training_data(feed.loader)

    def _begin_body(self, stretch: _Stretch, feed: Feed, batch: object) -> None:
        stretch.loop.begin_body()
        stretch.graph_mark = self.clues.graph_mark()
        stretch.last_feed = feed
        feed.batches += 1
        if feed not in stretch.feeds:
            stretch.feeds.append(feed)
        work = dict(work_of(batch))
        limit = getattr(feed.loader, "batch_size", None)
        if feed.samples_left is not None:
            # The loader's own count holds whatever the layout of a batch.
            work["samples"] = min(feed.loader.batch_size, feed.samples_left)
            feed.samples_left -= work["samples"]
        elif "samples" not in work or (limit and isinstance(work["samples"], int) and work["samples"] > limit):
            work.pop("samples", None)
            self._notes[feed.line, "uncounted"] = (
                f"the size of the batches at {feed.line} cannot be told, so that loop has steps only"
            )
        stretch.held.append(work)

    def _starts_training_without_loader(self) -> bool:
        # One update after a loader's end finishes its last step: a short group, or a batch that was read ahead.
        self._stray_updates += 1
        return self._stray_updates > 1 or _TRAIN not in self._proven.values()

    def _count_update(self, stretch: _Stretch, optimizer: int) -> None:
        for feed in stretch.feeds:
            self._prove_training(feed)
            self._stray_updates = 0
        if not stretch.feeds and stretch.leading_optimizer is None:
            stretch.leading_optimizer = optimizer
            self._notes["optimizer"] = (
                "inferred train from optimiser updates that follow no DataLoader: those are steps only, the first "
                "one's time is not in the rates, and what the script does after the last is in net time (not in steady)"
            )
        if stretch.feeds and optimizer not in stretch.optimizers:
            stretch.optimizers.add(optimizer)
        elif stretch.feeds or optimizer == stretch.leading_optimizer:
            # No fetch has come to end the step before this one.
            if stretch.feeds:
                self._end_step(stretch)
                stretch.leading_optimizer = optimizer
            stretch.loop.begin_body()
            self._end_step(stretch)
            stretch.loop.begin_body()
            stretch.graph_mark = self.clues.graph_mark()
