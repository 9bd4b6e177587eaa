"""Reports the passes over torch's loaders, their fetches, and waits for a thread that fetches."""

import collections
import itertools
import queue
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from threading import get_ident
from types import GeneratorType
from typing import Any

from steptare._frameworks.batch_work import work_of
from steptare._hooks import stored
from steptare._hooks.by_identity import ByIdentity
from steptare._hooks.taps import make_tap, take_up
from steptare._hooks.torch_events import listen
from steptare._script.observer import IN_OTHER, observer

_SHUFFLED, _GRADIENTS_OFF = 1, 2
_QUEUE = 0
_MOST_AHEAD = 1 << 16


@dataclass(slots=True)
class _Pass:
    number: int
    iterator: weakref.ref[Any] | None = None
    batch_size: int = 0
    # Where the loader cuts a sized dataset into batches itself, its count holds whatever their layout.
    is_counted: bool = False


class Loaders:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._data = torch.utils.data
        self._numbers = itertools.count(1)
        self.open: dict[int, _Pass] = {}  # By the identity of the iterator.
        self._fed_by_a_thread = False
        # Whether the latest batch told its own tokens.
        self.gave_tokens = False
        listen(torch, make_tap(self._before_iter, self._after_iter), "loader pass")
        make_tap(self._before_fetch, self._after_fetch, self._data.dataloader._BaseDataLoaderIter.__next__)
        # By iterator: its pass over the sampler, and the sizes of the batches that it has drawn and not yet given out.
        # Asking the sampler for its length would run the job's code once more.
        self._drawn = ByIdentity[tuple[weakref.ref[Any], collections.deque[int]]]()
        make_tap(take_up, self._after_drawing, self._data.dataloader._BaseDataLoaderIter._next_index)
        self._waits = make_tap(self._before_wait, self._after_wait)
        observer.resets.append(self.open.clear)

    def note_dropped(self) -> None:
        """A `break` shows only in that its iterator is gone."""
        for each in self.open.values():
            if each.iterator is not None and each.iterator() is None:
                self._end(each, dropped=True)
                return self.note_dropped()
        return None

    def _end(self, ended: _Pass, *, dropped: bool) -> None:
        for key in [key for key, each in self.open.items() if each is ended]:
            del self.open[key]
        self.gave_tokens = False
        observer.loop.end_pass(ended.number, dropped)

    def _is_the_loops(self) -> bool:
        if get_ident() == observer.thread:
            return observer.inside is None
        if observer.thread and not self._fed_by_a_thread:
            self._fed_by_a_thread = self._waits.attach(queue.Queue.get)
        return False

    def _begin(self, loader: object, traits: int) -> _Pass:
        observer.catch_up()
        begun = _Pass(next(self._numbers))
        observer.loop.begin_pass(
            begun.number, id(loader), traits | _GRADIENTS_OFF * (not self._torch.is_grad_enabled())
        )
        return begun

    def _before_iter(self, function: object, args: tuple[Any, ...], kwargs: object) -> tuple[_Pass, Any] | None:
        if observer.prepare is not None and observer.run is None and observer.inside is None:
            observer.prepare()
        if not self._is_the_loops():
            return None
        loader = args[0]
        # With persistent workers, the iterator stays the same.
        if (earlier := self.open.get(id(getattr(loader, "_iterator", None)))) is not None:
            self._end(earlier, dropped=True)
        begun = self._begin(loader, _SHUFFLED * self._is_shuffled(loader))
        observer.loop.begin_fetch(begun.number)
        observer.inside = IN_OTHER
        return begun, loader

    def _after_iter(self, token: tuple[_Pass, Any], iterator: object, error: object) -> None:
        begun, loader = token
        observer.inside = None
        if observer.thread:
            observer.loop.end_fetch(None, None)
        if error is None:
            begun.iterator, begun.batch_size = weakref.ref(iterator), loader.batch_size or 0
            self.open[id(iterator)] = begun
            begun.is_counted = self._cuts_batches_itself(loader)

    def _before_fetch(self, function: object, args: tuple[Any, ...], kwargs: object) -> _Pass | None:
        if (get_ident() != observer.thread or observer.inside is not None) and not self._is_the_loops():
            return None
        if observer.is_behind:
            observer.catch_up()
        iterator = args[0]
        if (current := self.open.get(id(iterator))) is None:
            # It was made on another thread, by a subclass, or before the run.
            current = self.open[id(iterator)] = self._begin(getattr(iterator, "_index_sampler", iterator), _SHUFFLED)
            current.iterator = weakref.ref(iterator)
        observer.loop.begin_fetch(current.number)
        observer.inside = IN_OTHER
        return current

    def _after_fetch(self, current: _Pass, batch: object, error: object) -> None:
        observer.inside = None
        if not observer.thread:
            return
        if error is not None:
            observer.loop.end_fetch(None, None)
            current.is_counted = False
            if isinstance(error, StopIteration):
                self._end(current, dropped=False)
            return
        samples, more = 0, None
        try:
            if not current.is_counted or (type(batch) is not list and issubclass(type(batch), Mapping)):
                more = dict(work_of(batch))
                self.gave_tokens = "padded_tokens" in more
                told = more.get("samples")
                if current.is_counted or (isinstance(told, int) and 0 < current.batch_size < told):
                    more.pop("samples", None)
            drawn = self._drawn.get(current.iterator()) if current.is_counted and current.iterator else None
            if drawn is not None and drawn[1]:
                samples = drawn[1].popleft()
        finally:
            observer.loop.end_fetch(samples, more)

    def _after_drawing(self, args: tuple[Any, ...], indices: object, error: object) -> None:
        if type(indices) is list:
            drawn, sampling = self._drawn.get(args[0]), args[0]._sampler_iter
            if drawn is None or drawn[0]() is not sampling:
                if type(sampling) is not GeneratorType:
                    return
                drawn = self._drawn.put(args[0], (weakref.ref(sampling), collections.deque(maxlen=_MOST_AHEAD)))
            drawn[1].append(len(indices))

    def _before_wait(self, function: object, args: object, kwargs: object) -> bool | None:
        if get_ident() != observer.thread or observer.inside is not None:
            return None
        observer.catch_up()
        observer.loop.begin_fetch(_QUEUE)
        return True

    def _after_wait(self, token: object, item: object, error: object) -> None:
        if observer.thread:
            observer.loop.end_fetch(None, None)

    def _is_shuffled(self, loader: Any) -> bool:
        data = self._data
        if isinstance(loader.dataset, data.IterableDataset):
            return True
        batches = stored.attributes(loader.batch_sampler).get("batch_sampler", loader.batch_sampler)
        sampler = stored.attributes(batches).get("sampler", loader.sampler)
        shuffling = (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)
        return isinstance(sampler, shuffling) or stored.attributes(sampler).get("shuffle") is True

    def _cuts_batches_itself(self, loader: Any) -> bool:
        regular = type(loader.batch_sampler) is self._data.BatchSampler and getattr(loader, "in_order", True)
        return bool(regular and loader.batch_size) and not isinstance(loader.dataset, self._data.IterableDataset)
