"""Reads what a jitted function does from its jaxpr: whether it takes gradients, what it updates, and on which batch.

So it does not matter how a library packs weights and data into arguments. JAX marks each equation with the
transformations that made it: `jvp` for the forward pass of a gradient, and `transpose` for the backward pass.
"""

import collections
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Shape = tuple[int, ...]

_PRODUCTS = ("dot_general", "conv_general_dilated", "ragged_dot_general")
# Their result may have an operand's shape, and yet is no new version of it.
_NO_UPDATES = (*_PRODUCTS, "dynamic_update_slice", "scatter", "gather", "broadcast_in_dim")


class _Value(NamedTuple):
    learned: bool = False  # It depends on a gradient.
    sources: frozenset[int] = frozenset()  # The inputs of which it is a version, element by element.
    is_input: bool = False


class Batch(NamedTuple):
    samples: int = 0
    tokens: int = 0
    is_guessed: bool = False

    def times(self, count: int) -> "Batch":
        return Batch(self.samples * count, self.tokens * count, self.is_guessed)


@dataclass
class Program:
    inputs: list[Any]  # Their abstract values.
    results: list[Any]
    outputs: list[_Value] = field(default_factory=list)
    has_gradients: bool = False
    differentiated: set[int] = field(default_factory=set)  # The inputs that a gradient's forward pass reads.
    multiplied: set[int] = field(default_factory=set)
    sizes: collections.Counter[int] = field(default_factory=collections.Counter)  # How many products have such an axis.
    # Of its loops: the updates in them, whether one has a length that shows only as it runs, and all their batches.
    looped_updates: int = 0
    is_open_ended: bool = False
    looped_batch: Batch | None = None

    def changed(self, *, learned: bool = False) -> set[int]:
        """The inputs of which it returns another version."""
        values = [each for each in self.outputs if not each.is_input and (each.learned or not learned)]
        return {source for each in values for source in each.sources if _is_weight(self.inputs[source])}

    def updates(self) -> int:
        return self.looped_updates or int(bool(self.changed(learned=True) & self.differentiated))

    def weights(self) -> list[Shape]:
        if changed := self.changed(learned=self.has_gradients):
            return [self.inputs[each].shape for each in sorted(changed)]
        shapes = {each.shape for each in self.inputs if _is_weight(each)}
        gradients = zip(self.results, self.outputs, strict=True)
        return [result.shape for result, value in gradients if value.learned and result.shape in shapes]

    def batch(self, weights: Sequence[Shape] = (), devices: int = 0) -> Batch:
        """The samples lie along the axis that the most products keep."""
        if self.looped_batch is not None:
            return self.looped_batch
        returned = {source for each in self.outputs if each.learned or each.is_input for source in each.sources}
        spare = collections.Counter(() if self.has_gradients and returned else weights or self.weights())
        arrays = []
        for index, each in enumerate(self.inputs):
            shape = getattr(each, "shape", ())
            spare[shape] -= 1
            is_data = shape and index not in returned and spare[shape] < 0
            if is_data and not str(each.dtype).startswith(("uint32", "key")):
                arrays.append(each)
        arrays = arrays[::-1]  # Data usually comes after what is frozen.
        for axis in (0, 1):
            kept = [each for each in arrays if len(each.shape) > axis and self.sizes[each.shape[axis]] > 0]
            if kept:
                size = max(kept, key=lambda each: self.sizes[each.shape[axis]]).shape[axis]
                first = [each for each in kept if each.shape[axis] == size][-1]
                spread = devices if axis == 1 and first.shape[0] == devices else 0
                return Batch(size * (spread or 1), _tokens(first, 3 if spread else 2), axis == 1 and not spread)
        # It draws its batch itself, or reshapes it first.
        if arrays and (not self.sizes or any(size % arrays[0].shape[0] == 0 for size in self.sizes)):
            return Batch(arrays[0].shape[0], _tokens(arrays[0], 2), len({each.shape[0] for each in arrays}) > 1)
        of_weights = {size for shape in weights or self.weights() for size in shape}
        return Batch(next((size for size, _ in self.sizes.most_common() if size not in of_weights), 0), 0, True)

    def gives_each_sample(self, samples: int) -> bool:
        made = [result for result, value in zip(self.results, self.outputs, strict=True) if not value.sources]
        return any(
            getattr(each, "shape", ())[:1] == (samples,) or (samples <= 1 and "int" in str(each.dtype)) for each in made
        )


def _is_weight(value: Any) -> bool:
    return bool(getattr(value, "shape", ())) and "float" in str(value.dtype)


def _tokens(array: Any, rank: int) -> int:
    return math.prod(array.shape) if len(array.shape) == rank and str(array.dtype).startswith("int") else 0


def read(jaxpr: Any, known: dict[int, Program] | None = None) -> Program:
    known = {} if known is None else known
    jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
    if id(jaxpr) in known:
        return known[id(jaxpr)]
    program = known[id(jaxpr)] = Program([each.aval for each in jaxpr.invars], [each.aval for each in jaxpr.outvars])
    values = {id(each): _Value(sources=frozenset([index]), is_input=True) for index, each in enumerate(jaxpr.invars)}
    nothing = _Value()
    for equation in jaxpr.eqns:
        operands = [values.get(id(each), nothing) for each in equation.invars]
        inner = [read(each, known) for each in _jaxprs_in(equation)]
        values.update(zip(map(id, equation.outvars), _follow(program, equation, operands, inner), strict=False))
    program.outputs = [values.get(id(each), nothing) for each in jaxpr.outvars]
    return program


def _jaxprs_in(equation: Any) -> Iterator[Any]:
    for name in ("jaxpr", "call_jaxpr", "body_jaxpr"):
        if hasattr(found := equation.params.get(name), "eqns"):
            yield found
    yield from equation.params.get("branches", ())


def _follow(program: Program, equation: Any, operands: list[_Value], inner: list[Program]) -> list[_Value]:
    """Gives the values of an equation's results, and notes in the program what it does."""
    name = equation.primitive.name
    made_by = {each.name for each in equation.source_info.name_stack.stack if type(each).__name__ == "Transform"}
    learned = any(each.learned for each in operands)
    if "transpose" in made_by:
        program.has_gradients = True
        return [_Value(learned=True)] * len(equation.outvars)
    if name in _PRODUCTS:
        program.multiplied.update(*(each.sources for each in operands))
        if not learned or "jvp" in made_by:  # Not an optimiser's own.
            program.sizes.update({size for size in equation.outvars[0].aval.shape if type(size) is int})
    for each in inner:
        program.sizes.update(each.sizes)
    if "jvp" in made_by:
        program.differentiated.update(*(each.sources for each in operands))
        return [_Value(learned)] * len(equation.outvars)
    if inner:
        return _follow_inner(program, equation, operands, inner)
    shapes = [getattr(each.aval, "shape", None) for each in equation.invars]
    results = []
    for result in equation.outvars:
        shape = None if name in _NO_UPDATES else getattr(result.aval, "shape", None)
        alike = [each.sources for each, its in zip(operands, shapes, strict=True) if its == shape]
        results.append(_Value(learned, frozenset().union(*alike)))
    return results


def _follow_inner(program: Program, equation: Any, operands: list[_Value], inner: list[Program]) -> list[_Value]:
    name, learned = equation.primitive.name, any(each.learned for each in operands)
    results = [_Value(is_input=True)] * len(equation.outvars)
    for body in inner:
        # A branch's index, and what only a loop's condition needs, come first.
        given = operands[len(operands) - len(body.inputs) :]
        if len(given) != len(body.inputs) or len(body.outputs) != len(results):
            return [_Value(learned or body.has_gradients)] * len(results)
        program.has_gradients |= body.has_gradients
        program.differentiated.update(*(given[each].sources for each in body.differentiated))
        program.multiplied.update(*(given[each].sources for each in body.multiplied))
        for index, (so_far, own) in enumerate(zip(results, body.outputs, strict=True)):
            sources = [given[each] for each in own.sources]
            results[index] = _Value(
                so_far.learned or own.learned or (any(each.learned for each in sources) if own.is_input else learned),
                so_far.sources.union(*(each.sources for each in sources)),
                so_far.is_input and own.is_input and sources[0].is_input,
            )
    body = max(inner, key=lambda each: (each.looped_updates, each.has_gradients))
    if not body.has_gradients:
        return results
    is_loop = name in ("scan", "while")
    rounds = int(equation.params["length"]) if name == "scan" else 1
    program.is_open_ended |= body.is_open_ended or (name == "while" and body.updates() > 0)
    program.looped_updates += rounds * (body.updates() if is_loop else body.looped_updates)
    if is_loop or body.looped_batch is not None:
        program.looped_batch = body.batch().times(rounds)
    return results
