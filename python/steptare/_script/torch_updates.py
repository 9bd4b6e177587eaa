"""Reports backward passes, and updates: an optimiser's, those inside backward, and those by hand."""

import inspect
import time
import weakref
from typing import Any

from steptare import _core
from steptare._detectors import torch_compile
from steptare._hooks.taps import make_tap, never_called, take_up
from steptare._hooks.torch_events import listen, optimizers_so_far, overrides
from steptare._script.models import Model, Models, Witness, holds_no_data
from steptare._script.observer import IN_BACKWARD, IN_CALL, IN_OTHER, Lane, here, observer, outside_all
from steptare._script.reach import reached_by
from steptare._script.sweeps import Optimizers

_BY_HAND, _BY_HOOKS = 1, 2
# Copying a loss from a device costs more than all the rest of a step's watching.
_SECONDS_BETWEEN_COPIES = 0.05

# What the lane was inside, and the model whose update by hand is looked for.
_Backward = tuple[Lane, int, Model | None]


class Updates:
    def __init__(self, torch: Any, models: Models, late: bool) -> None:
        self._torch = torch
        self._models = models
        self._optimizers = Optimizers(models)
        # Not each update: that of a wrapper, which never calls Optimizer.__init__, may apply nothing.
        self._steps = make_tap(self._before_update, self._after_update)
        _core.add_shortcut(self._steps, "update")
        listen(torch, make_tap(take_up, self._after_making), "optimizer made")
        _core.add_shortcut(listen(torch, make_tap(self._before_backward, self._after_backward), "backward"), "backward")
        listen(torch, make_tap(self._before_grad, self._after_backward), "grad")
        self._scalings = make_tap(self._before_scaling, never_called)
        self._follow_scalers()
        make_tap(take_up, self._follow_scalers, torch.amp.GradScaler.__init__)
        observer.resets.append(self._reset)
        for optimizer in optimizers_so_far(torch) if late else ():
            self._follow(optimizer)
        self._reset()

    def _reset(self) -> None:
        self._models.reset()
        if observer.lanes and self._models.optimizers:
            observer.lanes[0].loop.make_optimizer()

    def _lane_for_training(self) -> Lane | None:
        if (lane := here()) is None and self._torch._C._current_graph_task_id() < 0:
            return observer.admit()
        return lane

    # Backward.

    def _follow_scalers(self, *_: object) -> None:
        for scale in overrides(self._torch.amp.GradScaler, "scale"):
            self._scalings.attach(scale)

    def _before_scaling(self, function: object, args: tuple[Any, ...], kwargs: object) -> None:
        if (lane := here()) is not None and len(args) > 1 and type(args[1]) is self._torch.Tensor:
            lane.unscaled = args[1].detach()

    def _before_grad(self, function: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Backward | None:
        """Beside an optimiser this is a penalty or an attack. If it is the step's backward, the update shows that."""
        self._models.forget_dropped_optimizers()
        if self._models.optimizers or (lane := self._lane_for_training()) is None:
            return None
        if lane.by_optimizer or lane.has_backward or lane.inside:
            return None
        # Weights that are no module's own, as with torch.func, show no update.
        weights = args[1] if len(args) > 1 else kwargs.get("inputs")
        first = weights[0] if isinstance(weights, list | tuple) and weights else weights
        lane.guessing = not isinstance(first, self._torch.nn.Parameter)
        return self._before_any_backward(lane, args, kwargs)

    def _before_backward(self, function: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Backward | None:
        if (lane := self._lane_for_training()) is None:
            return None
        lane.guessing &= lane.has_backward
        lane.has_backward = True
        return self._before_any_backward(lane, args, kwargs)

    def _before_any_backward(self, lane: Lane, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Backward | None:
        outer = lane.inside
        if outer and (outer != IN_CALL or torch_compile.is_at_work()):
            return None
        root = args[0] if args else kwargs.get("tensors", kwargs.get("outputs"))
        roots = root if isinstance(root, list | tuple) else (root,)
        if roots and holds_no_data(self._torch, roots[0]):
            return None
        calls = reached = lane.calls
        if not calls and lane.open_model is None and not (lane.unapplied and lane.witness is not None):
            observer.catch_up()
        if len(calls) > 1 and lane.open_model is None:
            reached = reached_by(roots, calls)
        models = [model for _, _, _, model, _ in reached] if lane.open_model is None else [lane.open_model]
        numbers = None if reached is calls else [number for _, _, number, _, _ in reached]
        done = set(numbers or ())
        calls[:] = [call for call in calls if call[2] not in done] if numbers is not None else []
        lane.open_model = None
        lane.loop.begin_backward(numbers, lane.in_update)
        lane.inside = IN_BACKWARD
        is_known = lane.by_optimizer and all(each.trained for each in models)
        model = None if is_known else self._note_trained(lane, models)
        loss, lane.unscaled = roots[0] if lane.unscaled is None and roots else lane.unscaled, None
        if len(roots) == 1:
            self.record_loss(lane, loss)
        return lane, outer, model

    def _note_trained(self, lane: Lane, models: list[Model]) -> Model | None:
        """Gives the model whose update by hand is looked for, until an optimiser has made one."""
        witnesses = [(model, Witness.of(self._torch, model)) for model in dict.fromkeys(models) if model.has_weights]
        trained = [(model, witness) for model, witness in witnesses if witness is not None]
        for model, _ in trained:
            self._models.set_trained(model)
        if lane.by_optimizer or lane.in_update:
            return None
        if lane.unapplied and not self._models.optimizers and lane.witness is not None:
            lane.guessing |= not lane.witness.sees_values and lane.witness.gradient_was_reset()
        last, lane.witness = trained[-1] if trained else (None, None)
        return last

    def record_loss(self, lane: Lane, loss: Any) -> None:
        if type(loss) is not self._torch.Tensor or loss.numel() != 1 or loss.is_complex():
            return
        if lane.capturing:
            lane.captured_loss = weakref.ref(loss)
            return
        if not loss.is_cpu:
            if loss.device.type not in ("cuda", "xpu") or (now := time.monotonic()) < lane.next_copy:
                return
            lane.next_copy = now + _SECONDS_BETWEEN_COPIES
            if getattr(self._torch, loss.device.type).is_current_stream_capturing():
                return
        lane.loop.record_loss(loss)

    def _after_backward(self, token: _Backward, result: object, error: object) -> None:
        lane, inside, model = token
        lane.inside = inside
        if lane.by_optimizer and not lane.updated_in_backward:
            return
        lane.loop.end_backward()
        if lane.updated_in_backward:
            lane.updated_in_backward = False
            self._count(lane, _BY_HOOKS, 1)
        elif not lane.in_update and error is None:
            lane.unapplied = True
            witness = lane.witness
            if model is not None and witness is not None and not witness.note_gradient() and not witness.has_changed():
                lane.witness = Witness.of(self._torch, model, with_gradient=True) or witness
                lane.witness.note_gradient()

    # Updates.

    def look_for_update(self, lane: Lane) -> None:
        self._models.forget_dropped_optimizers()
        witness, optimizers = lane.witness, len(self._models.optimizers)
        seen = witness is not None and (
            witness.has_changed() or (not optimizers and not witness.sees_values and witness.gradient_was_reset())
        )
        if seen or (not optimizers and (witness is None or lane.guessing)):
            lane.unapplied, observer.has_updated = False, True
            lane.calls.clear()
            # Where there is an optimiser, its update may yet come, and be of the same step.
            lane.loop.notice_update(_BY_HAND, 1 + optimizers, not seen, None, 1)

    def count_hidden_step(self, lane: Lane, model: Model) -> None:
        """A compiled function changed its model, with no backward that could be seen."""
        self._models.set_trained(model)
        lane.loop.begin_backward(None, False)
        lane.loop.end_backward()
        self._count(lane, _BY_HAND, 1)

    def _after_making(self, args: tuple[Any, ...], result: object, error: object) -> None:
        if error is not None or any(each() is args[0] for each in self._models.optimizers):
            return
        is_alone = (lane := outside_all()) is not None and not lane.loop.has_company
        if self._optimizers.begins_another(args[0], observer.has_updated and is_alone):
            observer.next_training()
        self._follow(args[0])
        if observer.prepare is not None and not observer.has_updated and not observer.is_at_work():
            observer.prepare()
        if (lane := outside_all()) is not None:
            observer.catch_up()
            lane.loop.make_optimizer()

    def _follow(self, optimizer: Any) -> None:
        self._models.add_optimizer(optimizer)
        if inspect.isfunction(step := type(optimizer).step):
            self._steps.attach(step)

    def _before_update(self, function: object, args: tuple[Any, ...], kwargs: object) -> tuple[Lane, Any] | None:
        if (lane := self._lane_for_training()) is None or lane.inside == IN_BACKWARD:
            # On an accelerator this is autograd's thread.
            for each in observer.lanes if lane is None else [lane]:
                each.updated_in_backward |= each.inside == IN_BACKWARD
            return None
        weights = [each for group in args[0].param_groups[:1] for each in group["params"][:1]]
        if lane.in_update or lane.inside == IN_OTHER or (weights and holds_no_data(self._torch, weights[0])):
            return None
        if not observer.has_updated and not lane.capturing:
            self._resume_from(args[0])
        lane.in_update = True
        return lane, args[0]

    def _after_update(self, token: tuple[Lane, Any], result: object, error: object) -> None:
        lane, optimizer = token
        lane.in_update = False
        if error is None:
            alive = [each for reference in self._models.optimizers if (each := reference()) is not None]
            lane.expect_updates(alive)
            self._count(lane, id(optimizer), len(alive))

    def _count(self, lane: Lane, optimizer: int, optimizers: int) -> None:
        lane.unapplied, observer.has_updated = False, True
        lane.end_update(optimizer, optimizers)

    def _resume_from(self, optimizer: Any) -> None:
        """Most optimisers count their updates, and a checkpoint brings that count back."""
        states = [state for state in getattr(optimizer, "state", {}).values() if isinstance(state, dict)]
        counts = [state["step"] for state in (*states[:8], *optimizer.param_groups) if "step" in state]
        done = max((int(each) for each in counts if type(each) in (int, float, self._torch.Tensor)), default=0)
        if done > 0 and observer.run is not None and observer.run.snapshot().global_step == 0:
            observer.run.set_global_step(done)
