"""Reports the calls of the program's jitted functions.

A function trains if its result has the shapes of one of its arguments, the state: new weights, or their gradients.
An update shows in that a later call is given another state.
"""

import functools
import gc
import importlib
import threading
import time
import weakref
from dataclasses import dataclass
from typing import Any, NamedTuple

from steptare._hooks import faults, stored
from steptare._hooks.by_identity import ByIdentity
from steptare._hooks.taps import make_tap, take_up
from steptare._process import threads
from steptare._script.observer import (
    AXIS_GUESSED,
    EVAL_MODE,
    GRADIENTS,
    IN_CALL,
    IN_OTHER,
    MAY_EVALUATE,
    TOKENS_GUESSED,
    TRAINED,
    observer,
)

_LIBRARIES = ("jax", "jaxlib", "optax", "chex")
_MOST_PENDING = 4096

type _Shapes = frozenset[tuple[int, ...]]


class _Argument(NamedTuple):
    arrays: list[Any]
    weights: list[Any]  # Those of floating-point numbers that are no scalar.
    shapes: _Shapes


@dataclass(eq=False)
class _Function:
    number: int
    # Which argument is the state: None before the first call has returned, and -1 if it has none.
    state: int | None = None
    updates: bool = False


class _Pending(NamedTuple):
    """A call that trained, if an update follows."""

    function: _Function
    number: int
    shapes: _Shapes
    given: weakref.ref[Any]
    results: list[weakref.ref[Any]]
    has_batch: bool


class JaxCalls:
    def __init__(self, jax: Any, late: bool = False) -> None:
        self._jax = jax
        self._is_float: dict[object, bool] = {}
        self._functions = ByIdentity[_Function]()
        self._calls = make_tap(self._before, self._after)
        make_tap(take_up, self._attach, importlib.import_module("jax._src.pjit").make_jit)
        for each in gc.get_objects() if late else ():
            if type(each).__name__ == "PjitFunction":
                self._attach(None, each, None)
        observer.catch_ups.append(self._catch_up)
        observer.resets.append(self._reset)
        self._reset()

    def _reset(self) -> None:
        self._pending: list[_Pending] = []
        self._states: set[_Shapes] = set()
        self._updaters: set[_Function] = set()
        self._carries = False
        self._guessed = False
        self._applied_by: _Function | None = None
        self._queued = _Queued()

    def _attach(self, args: object, jitted: Any, error: object) -> None:
        if error is None and str(getattr(jitted, "__module__", "")).partition(".")[0] not in _LIBRARIES:
            self._calls.attach(jitted)

    def _read(self, value: object) -> _Argument:
        arrays = [each for each in self._jax.tree_util.tree_leaves(value) if stored.rank(each)]
        for dtype in {each.dtype for each in arrays} - self._is_float.keys():
            self._is_float[dtype] = self._jax.dtypes.issubdtype(dtype, self._jax.numpy.floating)
        weights = [each for each in arrays if self._is_float[each.dtype]]
        return _Argument(arrays, weights, frozenset(each.shape for each in weights))

    def _before(self, jitted: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...] | None:
        if observer.inside is not None or (threading.get_ident() != observer.thread and not observer.admits_training()):
            return None
        arguments = [self._read(each) for each in (*args, *kwargs.values())]
        if any(isinstance(array, self._jax.core.Tracer) for each in arguments for array in each.arrays[:1]):
            return None
        function = self._functions.get(jitted) or self._functions.put(jitted, _Function(id(jitted)))
        given = {id(array) for each in arguments for array in each.weights}
        fed = [call for call in self._pending[-64:] if any(id(each()) in given for each in call.results)]
        has_state = any(each.shapes in self._states for each in arguments)
        # Until an update has shown the state, it is that of the last call, if that was like a step.
        likely = [call for call in self._pending[-1:] if call.has_batch and len(call.shapes) > 1 and not self._states]
        has_state = has_state or any(each.shapes == call.shapes for call in likely for each in arguments)
        samples, tokens, traits = self._batch(arguments, function.state, likely)
        # It takes the state and another function's gradients, and no batch.
        is_others = all(call.function is not function and not call.function.updates for call in fed)
        if fed and is_others and not self._batch(arguments, None, fed)[0] and len(arguments) > 1 and fed[-1].has_batch:
            observer.inside = IN_OTHER
            return function, fed, None, 0
        self._look_for_update(function, fed, given, has_state)
        if function.state == -1 and not has_state:
            return None
        if has_state and (function.state is None or function.state < 0):
            self._queued.wait()
            traits |= TRAINED | EVAL_MODE | MAY_EVALUATE
        traits |= 0 if function.state == -1 else GRADIENTS
        number = observer.loop.begin_call(function.number, 0, traits, samples, 0, tokens, False)
        observer.inside = IN_CALL
        return function, fed, arguments, number

    def _batch(self, arguments: list[_Argument], state: int | None, fed: list[_Pending]) -> tuple[int, int, int]:
        states = self._states | {call.shapes for call in fed}
        if state is not None and 0 <= state < len(arguments):
            states = states | {arguments[state].shapes}
        rest = [each for index, each in enumerate(arguments) if index != state]
        if len(rest) > 1 or state is None or state < 0:
            rest = [each for each in rest if each.shapes not in states]
        # Keys for random numbers are none of it.
        arrays = [array for each in rest for array in each.arrays if not str(array.dtype).startswith(("uint32", "key"))]
        if not arrays:
            return 0, 0, 0
        first = arrays[0]
        sizes = {each.shape[0] for each in arrays}
        is_unsure = len(sizes) > 1 or first.shape[0] == self._jax.local_device_count() > 1
        is_text = first.ndim == 2 and str(first.dtype).startswith("int")
        return first.shape[0], first.size * is_text, AXIS_GUESSED * is_unsure | TOKENS_GUESSED * is_text

    def _after(self, token: tuple[Any, ...], result: object, error: object) -> None:
        function, fed, arguments, number = token
        observer.inside = None
        if not observer.thread:
            return
        results = self._read(result)
        if arguments is None:
            if any(call.shapes <= results.shapes for call in fed):
                self._states.update(call.shapes for call in fed)
                self._carries, self._applied_by = True, function
                self._queued.add(results.arrays)
                self._backward(fed)
            return
        if function.state is None and error is None:
            function.state = self._find_state(arguments, results)
            observer.loop.resize_call(
                *self._batch(arguments, function.state, self._pending[-1:] if function.state < 0 else [])
            )
        trains = error is None and 0 <= function.state < len(arguments) and bool(arguments[function.state].weights)
        if trains:
            state = arguments[function.state]
            kept = [weakref.ref(each) for each in results.weights if each.shape == state.weights[0].shape]
            has_batch = self._batch(arguments, function.state, [])[0] > 0
            observer.is_behind = True
            del self._pending[:-_MOST_PENDING]
            self._pending.append(
                _Pending(function, number, state.shapes, weakref.ref(state.weights[0]), kept[:8], has_batch)
            )
            self._queued.add(self._jax.tree_util.tree_leaves(result))
        elif self._states:
            # The next call's time would hold this one's work.
            self._jax.block_until_ready(results.arrays or result)
        observer.loop.end_call(trains)

    def _find_state(self, arguments: list[_Argument], results: _Argument) -> int:
        returned = [index for index, each in enumerate(arguments) if each.shapes and each.shapes <= results.shapes]
        known = [index for index, each in enumerate(arguments) if each.shapes in self._states]
        if known and self._carries:
            returned = [index for index in returned if index in known or len(arguments[index].weights) > 1]
        return max(returned, key=lambda index: len(arguments[index].shapes), default=-1)

    def _look_for_update(self, function: _Function, fed: list[_Pending], given: set[int], has_state: bool) -> None:
        if not self._pending:
            return self._notice()
        last = self._pending[-1]
        carried = [call for call in fed if call.function is function or call.function.updates]
        self._carries = self._carries or bool(carried)
        if carried:
            self._apply([call for call in self._pending if call.function is carried[0].function])
        elif self._carries:
            self._catch_up(last=False)
        elif last.has_batch or (last.function is function and not self._states):
            # Its result was applied outside any jitted function, or is now given to another.
            is_given_a_state = last.function is function or has_state
            if is_given_a_state and id(last.given()) not in given:
                self._apply([call for call in self._pending if call.function is last.function], len(last.shapes) < 2)
        return self._notice()

    def _apply(self, calls: list[_Pending], guessed: bool = False) -> None:
        calls[0].function.updates = True
        self._states.add(calls[0].shapes)
        self._updaters.add(calls[0].function)
        self._applied_by, self._guessed = calls[0].function, guessed
        if len(self._updaters) > 1:
            observer.loop.doubt(
                "steps", "several functions carry a state, and the guess is that a round of them is a step"
            )
        self._backward(calls)

    def _backward(self, calls: list[_Pending]) -> None:
        observer.loop.begin_backward([call.number for call in calls], False)
        self._pending = [call for call in self._pending if call.number > calls[-1].number and not call.function.updates]

    def _notice(self, ago: float | None = None) -> None:
        if self._applied_by is not None:
            function, self._applied_by, observer.has_updated = self._applied_by, None, True
            observer.loop.notice_update(function.number, max(len(self._updaters), 1), self._guessed, ago)

    def _catch_up(self, last: bool) -> None:
        calls = [call for call in self._pending if call.function.updates]
        if calls and (last or self._carries):
            self._apply(
                [call for call in calls if call.function is calls[0].function], self._guessed and not self._carries
            )
        if self._applied_by is not None:
            self._notice(self._queued.wait() if last else None)


class _Queued:
    """The latest step's result, on which the device may still be working."""

    def __init__(self) -> None:
        self._array: Any = None
        self._count = 0
        self._done = (0, 0.0)
        self._began = time.monotonic()

    def add(self, results: list[Any]) -> None:
        self._array = min(
            (each for each in results if hasattr(each, "is_ready")), key=lambda each: each.size, default=None
        )
        self._count += 1
        if self._count == 2:
            self._began = time.monotonic()
            threads.start(functools.partial(_Queued._watch, weakref.ref(self)))

    def wait(self) -> float | None:
        """How long ago the device was done, if it was seen at work after the last call."""
        if not self._is_ready():
            self._array.block_until_ready()
            return 0.0
        count, at = self._done
        return time.monotonic() - at if count == self._count else None

    def _is_ready(self) -> bool:
        try:
            return self._array is None or self._array.is_deleted() or bool(self._array.is_ready())
        except RuntimeError as error:  # The step failed, and the program will hear of that itself.
            faults.pass_on(error)
            return True

    @staticmethod
    def _watch(reference: "weakref.ref[_Queued]") -> None:
        """Nothing tells that a step is the last, so this looks, ever more seldom, whenever the loop has gone quiet."""
        seen, was_busy = 0, False
        while (queued := reference()) is not None and threading.main_thread().is_alive():
            count, now = queued._count, time.monotonic()
            is_busy = count == seen and not queued._is_ready()
            if was_busy and count == seen and not is_busy:
                queued._done = count, now
            seen, was_busy, pause = count, is_busy, min(max((now - queued._began) / 500, 0.001), 1)
            del queued
            time.sleep(pause)
