"""Reports backward passes, and updates: an optimiser's, those inside backward, and those by hand."""

import inspect
import time
from threading import get_ident
from typing import Any

from steptare._detectors import torch_compile
from steptare._hooks.taps import make_tap, never_called, recoveries, take_up
from steptare._hooks.torch_events import listen, optimizers_so_far
from steptare._script.models import Model, Models, Witness
from steptare._script.observer import IN_BACKWARD, IN_CALL, IN_OTHER, observer
from steptare._script.reach import Recorded, reached_by
from steptare._script.sweeps import Optimizers

_MOST_KEPT = 1 << 17
_BY_HAND, _BY_HOOKS = 1, 2
# Copying a loss from a device costs more than all the rest of a step's watching.
_SECONDS_BETWEEN_COPIES = 0.05


class Updates:
    def __init__(self, torch: Any, models: Models, late: bool) -> None:
        self._torch = torch
        self._models = models
        self._optimizers = Optimizers(models)
        # Not each update: that of a wrapper, which never calls Optimizer.__init__, may apply nothing.
        self._steps = make_tap(self._before_update, self._after_update)
        listen(torch, make_tap(take_up, self._after_making), "optimizer made")
        listen(torch, make_tap(self._before_backward, self._after_backward), "backward")
        listen(torch, make_tap(self._before_grad, self._after_backward), "grad")
        make_tap(self._before_scaling, never_called, torch.amp.GradScaler.scale)
        if torch.distributed.is_available():
            make_tap(take_up, self._after_grouping, torch.distributed.init_process_group)
        observer.resets.append(self._reset)
        recoveries.append(self._recover)
        for optimizer in optimizers_so_far(torch) if late else ():
            self._follow(optimizer)
        self._reset()

    def _reset(self) -> None:
        # The outermost call, until it returns or has a backward inside it.
        self.open_call: tuple[Model, int, int, int] | None = None
        self.in_update: bool = False
        # Whether a backward awaits an update by hand.
        self.unapplied = False
        self._calls: list[Recorded] = []
        self._witness: Witness | None = None
        self._by_optimizer = False
        self._has_backward = False
        self._guessing = False
        self._updated_in_backward = False
        self._unscaled: Any = None
        self._next_copy = 0.0
        self._models.reset()
        if observer.thread and self._models.optimizers:
            observer.loop.make_optimizer()

    def _recover(self) -> None:
        if get_ident() == observer.thread:
            self.in_update = False

    def keep(self, call: Recorded) -> None:
        if len(self._calls) == _MOST_KEPT:
            del self._calls[: _MOST_KEPT // 2]
        self._calls.append(call)

    # Backward.

    def _before_scaling(self, function: object, args: tuple[Any, ...], kwargs: object) -> None:
        if get_ident() == observer.thread and len(args) > 1 and type(args[1]) is self._torch.Tensor:
            self._unscaled = args[1].detach()

    def _before_grad(self, function: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...] | None:
        """Beside an optimiser this is a penalty or an attack. If it is the step's backward, the update shows that."""
        if self._by_optimizer or self._has_backward or observer.inside is not None:
            return None
        self._models.forget_dropped_optimizers()
        if self._models.optimizers:
            return None
        # Weights that are no module's own, as with torch.func, show no update.
        weights = args[1] if len(args) > 1 else kwargs.get("inputs")
        first = weights[0] if isinstance(weights, list | tuple) and weights else weights
        self._guessing = not isinstance(first, self._torch.nn.Parameter)
        return self._before_any_backward(args, kwargs)

    def _before_backward(
        self, function: object, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Any, ...] | None:
        calls = self._calls
        # The usual step, in as little code as will do: it runs with cold caches.
        is_usual = self._by_optimizer and len(calls) == 1 and calls[0][3].trained and self._unscaled is None
        if is_usual and args and observer.inside is None and get_ident() == observer.thread:
            calls.clear()
            if not observer.loop.begin_plain_backward(args[0], self.in_update):
                self._record_loss(args[0])
            observer.inside = IN_BACKWARD
            return None, None
        self._guessing &= self._has_backward
        self._has_backward = True
        return self._before_any_backward(args, kwargs)

    def _before_any_backward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...] | None:
        outer = observer.inside
        if get_ident() != observer.thread and not observer.admits_training():
            return None
        if outer is not None and (outer != IN_CALL or torch_compile.is_at_work()):
            return None
        if self.unapplied and self._witness is None and not self._calls:
            self.look_for_update()
        root = args[0] if args else kwargs.get("tensors", kwargs.get("outputs"))
        roots = root if isinstance(root, list | tuple) else (root,)
        calls = reached = self._calls
        if len(calls) > 1 and self.open_call is None:
            reached = reached_by(roots, calls)
        if reached is calls:
            self._calls, numbers = [], None
        else:
            numbers = [number for _, _, number, _, _ in reached]
            done = set(numbers)
            self._calls = [call for call in calls if call[2] not in done]
        models = [model for _, _, _, model, _ in reached] if self.open_call is None else [self.open_call[0]]
        self.open_call = None
        observer.loop.begin_backward(numbers, self.in_update)
        observer.inside = IN_BACKWARD
        model = None if self._by_optimizer and all(each.trained for each in models) else self._note_trained(models)
        if len(roots) == 1:
            self._record_loss(roots[0])
        return outer, model

    def _note_trained(self, models: list[Model]) -> Model | None:
        """Gives the model whose update by hand is looked for, until an optimiser has made one."""
        witnesses = [(model, Witness.of(self._torch, model)) for model in dict.fromkeys(models) if model.has_weights]
        trained = [(model, witness) for model, witness in witnesses if witness is not None]
        for model, _ in trained:
            self._models.set_trained(model)
        if self._by_optimizer or self.in_update:
            return None
        if self.unapplied and not self._models.optimizers and self._witness is not None:
            self._guessing |= not self._witness.sees_values and self._witness.gradient_was_reset()
        last, self._witness = trained[-1] if trained else (None, None)
        return last

    def _record_loss(self, loss: Any) -> None:
        if self._unscaled is not None:
            loss, self._unscaled = self._unscaled, None
        if type(loss) is not self._torch.Tensor or loss.numel() != 1 or loss.is_complex():
            return
        if not loss.is_cpu:
            if loss.device.type not in ("cuda", "xpu") or (now := time.monotonic()) < self._next_copy:
                return
            self._next_copy = now + _SECONDS_BETWEEN_COPIES
            if getattr(self._torch, loss.device.type).is_current_stream_capturing():
                return
        observer.loop.record_loss(loss)

    def _after_backward(self, token: tuple[int | None, Model | None], result: object, error: object) -> None:
        observer.inside, model = token
        if not observer.thread or (self._by_optimizer and not self._updated_in_backward):
            return
        observer.loop.end_backward()
        if self._updated_in_backward:
            self._updated_in_backward = False
            self._count(_BY_HOOKS, 1)
        elif not self._by_optimizer and not self.in_update and error is None:
            self.unapplied = observer.is_behind = True
            witness = self._witness
            if model is not None and witness is not None and not witness.note_gradient() and not witness.has_changed():
                self._witness = Witness.of(self._torch, model, with_gradient=True) or witness
                self._witness.note_gradient()

    # Updates.

    def look_for_update(self) -> None:
        self._models.forget_dropped_optimizers()
        witness, optimizers = self._witness, len(self._models.optimizers)
        seen = witness is not None and (
            witness.has_changed() or (not optimizers and not witness.sees_values and witness.gradient_was_reset())
        )
        if seen or (not optimizers and (witness is None or self._guessing)):
            self.unapplied, observer.has_updated = False, True
            self._calls.clear()
            # Where there is an optimiser, its update may yet come, and be of the same step.
            observer.loop.notice_update(_BY_HAND, 1 + optimizers, not seen, None)

    def count_hidden_step(self, model: Model) -> None:
        """A compiled function changed its model, with no backward that could be seen."""
        self._models.set_trained(model)
        self.open_call = None
        observer.loop.begin_backward(None, False)
        observer.loop.end_backward()
        self._count(_BY_HAND, 1)

    def _after_making(self, args: tuple[Any, ...], result: object, error: object) -> None:
        if error is not None or any(each() is args[0] for each in self._models.optimizers):
            return
        is_the_loops = get_ident() == observer.thread and observer.inside is None
        if self._optimizers.begins_another(args[0], observer.has_updated and is_the_loops):
            observer.next_training()
        self._follow(args[0])
        if observer.prepare is not None and not observer.has_updated and observer.inside is None:
            observer.prepare()
        if get_ident() == observer.thread and observer.inside is None:
            observer.catch_up()
            observer.loop.make_optimizer()

    def _after_grouping(self, args: object, result: object, error: object) -> None:
        """A worker whose run began with its optimiser learns its rank only now."""
        if observer.prepare is not None and get_ident() == observer.thread and not observer.has_updated:
            observer.prepare()

    def _follow(self, optimizer: Any) -> None:
        self._models.add_optimizer(optimizer)
        if inspect.isfunction(step := type(optimizer).step):
            self._steps.attach(step)

    def _before_update(self, function: object, args: tuple[Any, ...], kwargs: object) -> Any:
        if observer.inside == IN_BACKWARD:
            # On an accelerator this is autograd's thread.
            self._updated_in_backward = True
            return None
        if get_ident() != observer.thread and not observer.admits_training():
            if observer.thread:
                observer.loop.doubt("steps", "another thread updates a model too, and only the first one's are counted")
            return None
        if self.in_update or observer.inside == IN_OTHER:
            return None
        if not observer.has_updated:
            self._resume_from(args[0])
        self.in_update = True
        return args[0]

    def _after_update(self, optimizer: object, result: object, error: object) -> None:
        self.in_update = False
        if observer.thread and error is None:
            if len(self._models.optimizers) > 1:
                self._models.forget_dropped_optimizers()
            self._count(id(optimizer), len(self._models.optimizers))

    def _count(self, optimizer: int, optimizers: int) -> None:
        self._by_optimizer = observer.has_updated = True
        self.unapplied = observer.is_behind = False
        self.open_call = None
        self._calls.clear()
        observer.loop.end_update(optimizer, optimizers)

    def _resume_from(self, optimizer: Any) -> None:
        """Most optimisers count their updates, and a checkpoint brings that count back."""
        states = [state for state in getattr(optimizer, "state", {}).values() if isinstance(state, dict)]
        counts = [state["step"] for state in (*states[:8], *optimizer.param_groups) if "step" in state]
        done = max((int(each) for each in counts if type(each) in (int, float, self._torch.Tensor)), default=0)
        if done > 0 and observer.run is not None and observer.run.snapshot().global_step == 0:
            observer.run.set_global_step(done)
