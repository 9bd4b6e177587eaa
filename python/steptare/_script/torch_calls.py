"""Reports the outermost calls of torch's modules and of compiled functions."""

import inspect
import weakref
from threading import get_ident
from typing import Any

from steptare._hooks.by_identity import ByIdentity
from steptare._hooks.taps import make_tap, never_called
from steptare._hooks.torch_events import listen
from steptare._script.inputs import Inputs
from steptare._script.loaders import Loaders
from steptare._script.models import Model, Models, Witness
from steptare._script.observer import DERIVED, EVAL_MODE, GRADIENTS, IN_CALL, TRAINED, observer
from steptare._script.torch_updates import Updates

# The model, the call's number, autograd's count of nodes, and the call's traits.
type _Call = tuple[Model, int, int, int]


class Calls:
    def __init__(self, torch: Any, late: bool = False) -> None:
        self._torch = torch
        self._gradients_are_on = torch.is_grad_enabled
        self._nodes_made = torch.autograd._get_sequence_nr
        self._is_tracing, self._is_exporting = torch._C._is_tracing, torch.compiler.is_compiling
        self._models = Models(torch)
        self._inputs = Inputs(torch)
        self._loaders = Loaders(torch)
        self._updates = Updates(torch, self._models, late)
        # The stand-in for each compiled function, and the modules that it names.
        self._functions = ByIdentity[tuple[Model, list[weakref.ref[Any]]]]()
        self._probed: Model | None = None
        listen(torch, make_tap(self._before_module, self._after_module), "module call")
        listen(torch, make_tap(self._before_function, self._after_function), "compiled call")
        self._probe = make_tap(self._before_layer, never_called)
        observer.catch_ups.append(self._catch_up)

    def _catch_up(self, last: bool) -> None:
        if self._updates.unapplied:
            self._updates.look_for_update()
        self._loaders.note_dropped()

    def _admits(self, module: Any) -> bool:
        """For a thread that is not the loop's, or a process that has no run yet."""
        if not self._gradients_are_on() or (module is not None and not self._models.of(module).has_weights):
            return False
        is_trained = module is None or self._models.of(module).trained or not self._models.optimizers
        return is_trained and observer.admits_training()

    def _before_module(self, function: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call | None:
        module = args[0]
        if observer.inside is not None or (get_ident() != observer.thread and not self._admits(module)):
            return None
        # To look at a traced input would put that look into the trace.
        if self._is_tracing() or self._is_exporting():
            return None
        model = self._models.known.get(module)
        if model is None or not model.trained:
            model = self._models.of(module)
        return self._begin(model, model, module.training, args[1:], kwargs) if model.has_weights else None

    def _begin(
        self, called: Model, model: Model, training: bool, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> _Call:
        if self._updates.unapplied or self._loaders.open:
            self._catch_up(last=False)
        gradients = self._gradients_are_on()
        batch, traits, samples, other_axis, tokens, more = self._inputs.read(
            model, args, kwargs, gradients, not self._loaders.gave_tokens
        )
        # Before any training, as in a script that only evaluates, any model may be the one.
        if model.trained or (model.has_weights and not self._models.optimizers and not self._models.trained_models):
            traits |= TRAINED
        traits |= (GRADIENTS if gradients else 0) | (0 if training else EVAL_MODE)
        number = observer.loop.begin_call(called.number, batch, traits, samples, other_axis, tokens, more or False)
        if model.time_first_layers:
            self._probed = model
            for layer in model.time_first_layers:
                self._probe.attach(inspect.getattr_static(layer, "forward"))
        observer.inside = IN_CALL
        call = self._updates.open_call = model, number, self._nodes_made(), traits
        return call

    def _after_module(self, call: _Call, output: object, error: object) -> None:
        model, number, start, traits = call
        observer.inside = None
        is_open, self._updates.open_call = self._updates.open_call is call, None
        if model.time_first_layers:
            self._end_probe(model)
        if not observer.thread:
            return
        end = self._nodes_made()
        recorded = error is None and end != start and traits & GRADIENTS != 0
        if recorded and is_open:
            self._updates.keep((start, end, number, model, traits & DERIVED != 0))
        observer.loop.end_call(recorded)
        if self._models.trained_models > 1 and model.trained:
            self._inputs.note_output(output)

    def _before_layer(self, function: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """In a model's first call, a layer that takes time first shows which axis of the input held the samples."""
        model, given = self._probed, self._inputs.shape
        if model is None or get_ident() != observer.thread or len(given) < 2 or args[0].batch_first:
            return
        first = next(self._inputs.tensors_in((*args[1:], kwargs)), None)
        if first is not None and first.ndim == 3 and type(samples := first.shape[1]) is int and samples in given[:2]:
            self._probed = None
            model.axis = 0 if samples == given[0] else 1
            observer.loop.resize_call(samples, None, 0)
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
        if observer.inside is not None or (get_ident() != observer.thread and not self._admits(None)):
            return None
        if (known := self._functions.get(function)) is None:
            modules = self._models.used_by(function._torchdynamo_orig_callable, (*args, *kwargs.values()))
            own = Model(weakref.ref(function), -id(function))
            known = self._functions.put(function, (own, list(map(weakref.ref, modules))))
        stand_in, references = known
        modules = [module for reference in references if (module := reference()) is not None]
        models = [(self._models.of(module), module) for module in modules]
        model, module = max(models, key=lambda each: (each[0].trained, each[0].has_weights), default=(stand_in, None))
        if self._updates.in_update and not model.has_weights:
            return None
        call = self._begin(stand_in, model, module is None or module.training, args, kwargs)
        return call, Witness.of(self._torch, model) if model.has_weights and call[3] & GRADIENTS else None

    def _after_function(self, token: tuple[_Call, Witness | None], output: object, error: object) -> None:
        """Its graph may hold a whole step, or turn gradients off. A compile makes nodes too."""
        (model, number, start, traits), witness = token
        if observer.thread and self._updates.open_call is not None and witness is not None and witness.has_changed():
            self._updates.count_hidden_step(model)
        if not any(each.requires_grad for each in self._inputs.tensors_in(output)):
            traits &= ~GRADIENTS
        call = model, number, start, traits
        if self._updates.open_call is not None:
            self._updates.open_call = call
        self._after_module(call, output, error)
