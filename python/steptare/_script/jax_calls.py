"""Reports the calls of the program's jitted functions, and its products with the weights outside them.

It finds their jaxprs through private parts of jax._src.pjit. Where those are missing it asks for them after the call.
"""

import contextlib
import gc
import importlib
import sys
import weakref
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, NamedTuple

from steptare._devices.jax_arrays import wait_for
from steptare._hooks import stored
from steptare._hooks.by_identity import ByIdentity
from steptare._hooks.taps import make_tap, take_up
from steptare._script import jax_programs
from steptare._script.jax_programs import Batch, Program, Shape
from steptare._script.jax_queue import Queued
from steptare._script.models import Model
from steptare._script.observer import (
    AXIS_GUESSED,
    EVAL_MODE,
    GRADIENTS,
    IN_NOTHING,
    IN_OTHER,
    SCORES,
    TOKENS_GUESSED,
    TRAINED,
    Lane,
    here,
    observer,
    outside_all,
)

_LIBRARIES = ("jax", "jaxlib", "optax", "chex")
_PRODUCTS = ("dot", "matmul", "_einsum", "dot_general", "conv_general_dilated")
_MOST_PROGRAMS = 256


class _Role(NamedTuple):
    """What a program's calls are. Without traits they are no model's."""

    traits: int = 0
    batch: Batch = Batch()
    updates: int = 0  # Zero also where it gives only gradients.
    is_guessed: bool = False
    weights: tuple[Shape, ...] = ()


@dataclass(eq=False)
class _Function:
    model: Model
    roles: dict[object, _Role] = field(default_factory=dict)  # By the shapes of the arguments, and the static ones.


@dataclass(eq=False)
class _Call:
    lane: Lane
    function: _Function
    key: object
    frame: Any
    weight: Any = None
    role: _Role | None = None


@dataclass
class _Loop:
    queued: Queued = field(default_factory=Queued)
    call: _Call | None = None
    # The latest call with gradients, whose update is yet to be reported, and one of the weights that it was given.
    unapplied: tuple[_Function, _Role, weakref.ref[Any] | None] | None = None
    updaters: set[_Function] = field(default_factory=set)
    # In how many of the last gaps between steps something was compiled, and whether in this one.
    gaps_with_compiles: int = 0
    has_compiled: bool = False
    expects_none: bool = False  # The compile under way is booked to no prefix.


class JaxCalls:
    def __init__(self, jax: Any, late: bool = False) -> None:
        self._jax = jax
        self._is_outermost = importlib.import_module("jax._src.core").trace_state_clean
        self._functions = ByIdentity[_Function]()
        self._ahead_of_time = ByIdentity[Any]()  # The jaxprs of what was lowered or compiled by hand.
        self._weights: list[Shape] = []
        self._calls = make_tap(self._before, self._after)
        self._products = make_tap(self._before_product, self._after)
        pjit = importlib.import_module("jax._src.pjit")
        make_tap(take_up, self._attach, pjit.make_jit)
        tracing = make_tap(self._before_tracing, self._after_tracing)
        tracing.attach(getattr(pjit, "_trace_for_jit", None) or getattr(pjit, "_infer_params", None))
        make_tap(take_up, self._after_compiling).attach(getattr(pjit, "_run_python_pjit", None))
        make_tap(take_up, self._after_staging, jax.stages.Traced.lower, jax.stages.Lowered.compile)
        self._calls.attach(jax.stages.Compiled.__call__)
        einsum = getattr(sys.modules.get("jax._src.numpy.einsum"), "_einsum", None)
        for each in gc.get_objects() if late else [jax.numpy.dot, jax.numpy.matmul, einsum]:
            if type(each).__name__ == "PjitFunction":
                self._attach(None, each, None)
        observer.catch_ups.append(self._catch_up)
        observer.resets.append(self._reset)

    def _reset(self) -> None:
        self._functions, self._weights = ByIdentity[_Function](), []

    def _attach(self, args: object, jitted: Any, error: object) -> None:
        if error is not None:
            return
        if str(getattr(jitted, "__module__", "")).partition(".")[0] not in _LIBRARIES:
            self._calls.attach(jitted)
        elif getattr(jitted, "__name__", "") in _PRODUCTS:
            self._products.attach(jitted)

    def _after_staging(self, args: tuple[Any, ...], made: Any, error: object) -> None:
        if error is None:
            self._ahead_of_time.put(made, self._ahead_of_time.get(args[0]) or getattr(args[0], "jaxpr", None))

    # Calls.

    def _before(self, jitted: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...] | None:
        if not self._is_outermost() or (lane := here() or self._admit(jitted)) is None or lane.inside:
            return None
        if lane.jax is None:
            lane.jax = _Loop()
            if "optax" in sys.modules:
                lane.loop.make_optimizer()
        owner = args[0] if type(jitted) is FunctionType else jitted
        if (function := self._functions.get(owner)) is None:
            function = self._functions.put(owner, _Function(Model(weakref.ref(owner), id(owner))))
        leaves = self._jax.tree_util.tree_leaves((args, kwargs))
        key = tuple(each.shape for each in leaves if stored.rank(each)), _static_in(self._jax, jitted, args, kwargs)
        call = lane.jax.call = _Call(lane, function, key, sys._getframe().f_back)
        lane.inside = IN_OTHER
        if (role := function.roles.get(key)) is not None:
            self._begin(call, role, leaves)
        elif (jaxpr := self._ahead_of_time.get(owner)) is not None:
            self._begin(call, self._read(call, jaxpr), leaves)
        else:
            self._catch_up(lane, last=False, waits=True)
            trains = not observer.has_updated or any(each.traits & GRADIENTS for each in function.roles.values())
            lane.loop.expect_training(False) if trains else lane.loop.expect_aside(True)
        return call, jitted, args, kwargs, leaves

    def _admit(self, jitted: Any) -> Lane | None:
        """Beside a thread that trains, another may be only preparing its data."""
        function = self._functions.get(jitted)
        is_known = function is not None and any(each.traits & GRADIENTS for each in function.roles.values())
        is_first = not any(each.jax is not None and each.loop.is_under_way for each in observer.lanes)
        return observer.admit() if is_known or is_first or observer.abandoned_lane() else None

    def _before_tracing(self, function: object, args: tuple[Any, ...], kwargs: object) -> tuple[Any, ...] | None:
        if (lane := here()) is None or lane.jax is None:
            return None
        if not lane.inside and (observer.has_updated or lane.jax.unapplied is not None):
            # An operation outside any jitted function. Nothing tells whether the loop is over, unless it is a habit.
            self._catch_up(lane, last=False, waits=True)
            lane.jax.has_compiled = True
            lane.jax.expects_none = not lane.jax.gaps_with_compiles and lane.loop.expect_aside(False)
        return lane, args

    def _after_tracing(self, token: tuple[Lane, tuple[Any, ...]], traced: Any, error: object) -> None:
        call = token[0].jax.call
        if error is None and call is not None and call.role is None:
            self._begin(call, self._read(call, traced[0].params["jaxpr"]), traced[1])

    def _after_compiling(self, args: object, result: object, error: object) -> None:
        lane = outside_all() if self._is_outermost() else None
        if lane is not None and lane.jax is not None and lane.jax.expects_none:
            lane.jax.expects_none = False
            lane.loop.expect_training(True)

    def _read(self, call: _Call, jaxpr: Any) -> _Role:
        # For a large model this takes a moment, which is no training.
        with observer.run.time("prepare") if observer.run is not None else contextlib.nullcontext():
            role = self._role_of(call.lane, jax_programs.read(jaxpr))
        if len(call.function.roles) == _MOST_PROGRAMS:
            call.function.roles.clear()
        call.function.roles[call.key] = role
        return role

    def _role_of(self, lane: Lane, program: Program) -> _Role:
        weights, devices = program.weights(), self._jax.local_device_count()
        # With no gradient in sight, a function that keeps changing its own weights is taken to train.
        is_guessed = not program.has_gradients and not self._weights and len(program.changed() & program.multiplied) > 1
        if is_guessed or (program.has_gradients and (weights or program.looped_updates)):
            if program.is_open_ended:
                lane.loop.doubt("steps", "a while_loop updates the weights, and the guess is that it runs once")
            self._weights = [*self._weights, *(each for each in weights if each not in self._weights)]
            batch, updates = program.batch(devices=devices), program.updates() or is_guessed
            return _Role(TRAINED | GRADIENTS, batch, updates, is_guessed, tuple(weights))
        changed = [each for each in weights if each in self._weights]
        if not program.sizes or len(set(changed)) > len(set(self._weights)) // 2:
            return _Role()
        is_own = not self._weights or any(getattr(each, "shape", ()) in self._weights for each in program.inputs)
        batch = program.batch(self._weights, devices)
        return _Role((TRAINED | EVAL_MODE) * is_own | SCORES * (not program.gives_each_sample(batch.samples)), batch)

    def _begin(self, call: _Call, role: _Role, leaves: list[Any]) -> None:
        lane, call.role = call.lane, role
        if not role.traits:
            return
        loop: _Loop = lane.jax
        if role.weights and not role.updates:
            call.weight = next((each for each in leaves if getattr(each, "shape", None) == role.weights[0]), None)
        # Gradients have been applied once their function is given other weights.
        is_applied = loop.unapplied is not None and (
            not role.traits & GRADIENTS
            or loop.unapplied[0] is not call.function
            or loop.unapplied[2] is None
            or loop.unapplied[2]() is not call.weight
        )
        self._catch_up(lane, last=False, waits=not role.traits & GRADIENTS, is_applied=is_applied)
        if role.traits & GRADIENTS:
            loop.gaps_with_compiles = loop.gaps_with_compiles + 1 if loop.has_compiled and observer.has_updated else 0
            loop.has_compiled = False
        samples, tokens, is_guessed = role.batch
        traits = role.traits | AXIS_GUESSED * is_guessed | TOKENS_GUESSED * (tokens > 0)
        model = call.function.model
        lane.begin_call(model, model.number, None, traits, samples, 0, tokens, None, call.frame, False)

    def _before_product(self, function: Any, args: tuple[Any, ...], kwargs: object) -> tuple[Any, ...] | None:
        if (lane := outside_all()) is None or lane.jax is None or not self._weights or not self._is_outermost():
            return None
        arrays = [each for each in self._jax.tree_util.tree_leaves(args) if stored.rank(each)]
        weight = next((each for each in reversed(arrays) if each.ndim > 1 and each.shape in self._weights), None)
        data = [each for each in arrays if each.shape not in self._weights]
        if weight is None or not data:
            return None
        # Each weight stands for a model, so that a batch counts at the first alone.
        call = _Call(lane, _Function(Model(weakref.ref(function), id(weight))), None, sys._getframe().f_back)
        self._begin(call, _Role(TRAINED | EVAL_MODE, Batch(data[0].shape[0] if data[0].ndim > 1 else 1)), [])
        return call, function, args, kwargs, arrays

    def _after(self, token: tuple[Any, ...], result: object, error: object) -> None:
        call, jitted, args, kwargs, leaves = token
        lane, loop = call.lane, call.lane.jax
        loop.call = None
        try:
            if call.role is None and error is None and hasattr(jitted, "trace"):
                # It was compiled before the run, so this only looks its jaxpr up.
                self._begin(call, self._read(call, jitted.trace(*args, **kwargs).jaxpr), leaves)
        finally:
            lane.inside, lane.open_model, call.frame = IN_NOTHING, None, None
        role, arrays = call.role or _Role(), self._jax.tree_util.tree_leaves(result)
        trains = error is None and role.traits & GRADIENTS != 0
        if trains or (not role.traits and loop.unapplied is not None):
            loop.queued.add(arrays)
        elif role.traits:
            # The next call's time would hold this one's work.
            wait_for(arrays)
        if role.traits:
            lane.loop.end_call(trains)
        if trains:
            lane.loop.begin_backward(None, False)
            lane.loop.end_backward()
            loop.unapplied = call.function, role, None if call.weight is None else weakref.ref(call.weight)

    def _catch_up(self, lane: Lane, last: bool, waits: bool = False, is_applied: bool = False) -> None:
        """A step ends where the next thing begins, since the script may wait for its result only later."""
        loop: _Loop | None = lane.jax
        if loop is None or loop.unapplied is None:
            return
        ago = loop.queued.wait() if last or waits else None
        function, role, _ = loop.unapplied
        if not (role.updates or is_applied or (last and observer.has_updated)):
            return
        loop.unapplied, observer.has_updated = None, True
        loop.updaters.add(function)
        if len(loop.updaters) > 1:
            lane.loop.doubt(
                "steps", "several functions update weights, and the guess is that one call of each is a step"
            )
        lane.loop.notice_update(function.model.number, len(loop.updaters), role.is_guessed, ago, max(role.updates, 1))


def _static_in(jax: Any, jitted: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[object, ...]:
    """Only what can be compared without running the job's code."""
    info = getattr(jitted, "_jit_info", None)
    if info is None or not (info.static_argnums or info.static_argnames):
        return ()
    given = [args[each] for each in info.static_argnums if each < len(args)], [*map(kwargs.get, info.static_argnames)]
    return tuple(
        each
        if type(each) in (bool, int, float, str)
        else id(each.__code__ if type(each) is FunctionType else type(each))
        for each in jax.tree_util.tree_leaves(given)
    )
