"""Reports the outermost calls of torch's modules and of compiled functions."""

import inspect
import sys
import weakref
from typing import Any

from steptare import _core
from steptare._devices.values import introduce
from steptare._hooks.by_identity import ByIdentity
from steptare._hooks.taps import make_tap, never_called
from steptare._hooks.torch_events import listen
from steptare._script.graphs import Graphs
from steptare._script.inputs import Inputs
from steptare._script.loaders import Loaders
from steptare._script.models import Model, Models, Witness, holds_no_data
from steptare._script.observer import EVAL_MODE, GRADIENTS, IN_NOTHING, IN_OTHER, TRAINED, Lane, here, observer
from steptare._script.sharing import sharing
from steptare._script.torch_updates import Updates

# The model is None for a call that does no work.
_Call = tuple[Lane, Model | None]


class Calls:
    def __init__(self, torch: Any, late: bool = False) -> None:
        _core.find_torch()
        introduce(torch)
        self._torch = torch
        self._gradients_are_on = torch.is_grad_enabled
        self._is_tracing, self._is_exporting = torch._C._is_tracing, torch.compiler.is_compiling
        self._models = Models(torch, observer.expect_nothing)
        self._inputs = Inputs(torch)
        self._loaders = Loaders(torch)
        self._updates = Updates(torch, self._models, late)
        Graphs(self._updates)
        sharing.watch(torch)
        # The stand-in for each compiled function, and the modules that it names.
        self._functions = ByIdentity[tuple[Model, list[weakref.ref[Any]]]]()
        self._probed: tuple[Lane, Model, tuple[int, ...]] | None = None
        modules = make_tap(self._before_module, self._after_module)
        _core.add_shortcut(listen(torch, modules, "module call"), "module call")
        listen(torch, make_tap(self._before_function, self._after_function), "compiled call")
        self._probe = make_tap(self._before_layer, never_called)
        observer.catch_ups.append(self._catch_up)

    def _catch_up(self, lane: Lane, last: bool) -> None:
        if lane.unapplied:
            self._updates.look_for_update(lane)
        self._loaders.note_dropped(lane)

    def _admit(self, module: Any) -> Lane | None:
        """For a thread that has no lane, or a process that has no run yet."""
        model = None if module is None else self._models.of(module)
        if model is not None and not (model.has_weights and (model.trained or not self._models.optimizers)):
            return None
        if not self._gradients_are_on():  # An evaluation after the thread that trained has ended.
            return observer.admit() if observer.has_updated and observer.abandoned_lane() else None
        # Autograd's threads, and those that a model starts, work for a lane that is inside them.
        if self._torch._C._current_graph_task_id() >= 0 or any(
            self._models.is_part(module, each.open_model) for each in observer.lanes if each.open_model
        ):
            return None
        return observer.admit()

    def _before_module(self, function: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call | None:
        module = args[0]
        if (lane := here() or self._admit(module)) is None or lane.inside:
            return None
        # To look at a traced input would put that look into the trace.
        if self._is_tracing() or self._is_exporting():
            return None
        model = self._models.known.get(module)
        if model is None or not model.trained:
            model = self._models.of(module)
        if not model.has_weights:
            return None
        return self._begin(lane, model, model, module, args[1:], kwargs)

    def _begin(
        self, lane: Lane, called: Model, model: Model, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> _Call:
        gradients = self._gradients_are_on()
        first, traits, samples, other_axis, tokens, more = self._inputs.read(
            model, args, kwargs, masks=not (lane.gave_tokens or lane.capturing)
        )
        if first is not None and holds_no_data(self._torch, first):
            lane.inside = IN_OTHER
            return lane, None
        if lane.unapplied or lane.passes:
            self._catch_up(lane, last=False)
        if not observer.has_updated:
            self._loaders.note_skipped(lane)
        # Before any training, as in a script that only evaluates, any model may be the one.
        if model.trained or (model.has_weights and not self._models.optimizers and not self._models.trained_models):
            traits |= TRAINED
        traits |= (GRADIENTS if gradients else 0) | (0 if module is None or module.training else EVAL_MODE)
        tokens, more = sharing.whole_sequences(lane, tokens, more)
        holds_again = (
            called is model
            and more is None
            and not lane.capturing
            and not (model.time_first_layers or (model.trained and self._models.trained_models > 1))
            and (module is not None and "training" in vars(module))
        )
        known = self._inputs.can_be_known(first)
        frame = sys._getframe(1).f_back  # The program's, above the hook that calls this.
        lane.begin_call(model, called.number, known, traits, samples, other_axis, tokens, more, frame, holds_again)
        if model.time_first_layers and first is not None:
            self._probed = lane, model, () if first.is_nested else tuple(first.shape)
            for layer in model.time_first_layers:
                self._probe.attach(inspect.getattr_static(layer, "forward"))
        return lane, model

    def _after_module(self, call: _Call, output: object, error: object, has_gradients: bool = True) -> None:
        lane, model = call
        lane.inside = IN_NOTHING
        if model is None:
            return
        if model.time_first_layers:
            self._end_probe(model)
        lane.end_call(error is None and has_gradients)
        if self._models.trained_models > 1 and model.trained:
            self._inputs.note_output(output)

    def _before_layer(self, function: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """In a model's first call, a layer that takes time first shows which axis of the input held the samples."""
        if self._probed is None or args[0].batch_first:
            return
        lane, model, given = self._probed
        first = next(self._inputs.tensors_in((*args[1:], kwargs)), None)
        if lane is not here() or len(given) < 2 or first is None or first.ndim != 3:
            return
        if type(samples := first.shape[1]) is int and samples in given[:2]:
            self._probed = None
            model.axis = 0 if samples == given[0] else 1
            lane.loop.resize_call(samples)
            if given[0] == given[1]:
                model.axis = None

    def _end_probe(self, model: Model) -> None:
        for layer in model.time_first_layers:
            self._probe.detach(inspect.getattr_static(layer, "forward"))
        if model.axis is not None or self._probed is not None:
            model.time_first_layers = ()
        self._probed = None

    # Compiled functions.

    def _before_function(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[_Call, Witness | None] | None:
        if (lane := here() or self._admit(None)) is None or lane.inside:
            return None
        if (known := self._functions.get(function)) is None:
            modules = self._models.used_by(function._torchdynamo_orig_callable, (*args, *kwargs.values()))
            own = Model(weakref.ref(function), -id(function))
            known = self._functions.put(function, (own, list(map(weakref.ref, modules))))
        stand_in, references = known
        modules = [module for reference in references if (module := reference()) is not None]
        models = [(self._models.of(module), module) for module in modules]
        model, module = max(models, key=lambda each: (each[0].trained, each[0].has_weights), default=(stand_in, None))
        if lane.in_update and not model.has_weights:
            return None
        call = self._begin(lane, stand_in, model, module, args, kwargs)
        may_update = call[1] is not None and model.has_weights and self._gradients_are_on()
        return call, Witness.of(self._torch, model) if may_update else None

    def _after_function(self, token: tuple[_Call, Witness | None], output: object, error: object) -> None:
        """Its graph may hold a whole step, or turn gradients off. A compile makes nodes too."""
        (lane, model), witness = token
        if model is not None and lane.open_model is not None and witness is not None and witness.has_changed():
            self._updates.count_hidden_step(lane, model)
        self._after_module(token[0], output, error, any(each.requires_grad for each in self._inputs.tensors_in(output)))
