"""One line for Lightning, under either of its names: `lightning.pytorch` and `pytorch_lightning`.

callback = steptare.lightning.SteptareCallback(serve="127.0.0.1:19464")
Trainer(callbacks=[callback]).fit(model, loader)
print(callback.run.finish())
"""

import contextlib
import importlib
import math
import multiprocessing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from steptare import Run, Snapshot
from steptare._frameworks.batch_work import Work, WorkFunction, WorkReader
from steptare._frameworks.driven_loop import DrivenLoop
from steptare._frameworks.lightning_loops import fetched_by_the_step, logger_step, raw_updates, watch_loops
from steptare._frameworks.logged_figures import FINAL, PERIODIC, logged_figures
from steptare._frameworks.run_holder import Place, RunHolder
from steptare._hooks import stored
from steptare._hooks.around import Around, Call, hook_methods
from steptare._hooks.faults import guarded, warn
from steptare._script.script_run import ScriptRun

__all__ = ["SteptareCallback"]

_FUNCTION_PREFIXES = {"fit": "train", "validate": "eval", "test": "test", "predict": "predict"}
_STAGE_PREFIXES = {**_FUNCTION_PREFIXES, "train": "train", "sanity_check": "sanity_check"}


def _callback_bases() -> tuple[type, ...]:
    """Each of the two packages refuses a callback that does not derive from its own class."""
    bases = []
    failure = None
    for package in ("lightning.pytorch", "pytorch_lightning"):
        try:
            bases.append(importlib.import_module(package).Callback)
        except ImportError as error:
            failure = failure or error
    if not bases:
        raise ImportError("steptare.lightning needs Lightning: pip install lightning") from failure
    return tuple(bases)


if TYPE_CHECKING:
    from lightning.pytorch import Callback as _Callback
else:
    _Callback = type("_Callback", _callback_bases(), {})


@dataclass
class _Stage:
    """The training of one `fit`, or one pass of validation, test or prediction."""

    prefix: str
    start: Snapshot
    loop: DrivenLoop
    scopes: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    preparation: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    # Whether fetches belong to its loop: not while it prepares, or an iterator reads ahead as it is made.
    running: bool = False
    in_batch: bool = False

    def close(self) -> None:
        self.loop.close()
        self.preparation.close()
        self.scopes.close()


class SteptareCallback(_Callback):
    """Measures `fit`, `validate`, `test` and `predict`, as the prefixes `train`, `eval`, `test` and `predict`.

    Args:
        run: The run to book into. By default a new one, made with `options` once the process knows its rank.
        work: Gives the work in a batch as keyword arguments for `Run.add`, instead of our own count.
        log: Whether to send the figures to the Trainer's loggers, under `steptare/`.
        options: Those of `Run`, and `name`: by default the name of the module's class.
    """

    def __init__(
        self, run: Run | None = None, *, work: WorkFunction | None = None, log: bool = True, **options: Any
    ) -> None:
        self._holder = RunHolder(run, options)
        self._reader = WorkReader(work)
        self._adds_to_logs = log
        self._reset()

    def _reset(self) -> None:
        self._trainer: Any = None
        self._stages: list[_Stage] = []
        self._hooks = contextlib.ExitStack()
        self._sees_fetches = False
        self._work: Work = {}
        self._updates = 0
        self._fetched = 0

    @classmethod
    def _sharing(cls, holder: RunHolder) -> "SteptareCallback":
        callback = cls(log=False)
        callback._holder = holder
        return callback

    @property
    def run(self) -> Run:
        """The run. In a job of several processes, ask for it only once the Trainer has started them."""
        return self._holder.run

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("_holder", "_reader", "_adds_to_logs")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._reset()

    # One call of the Trainer.

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        # That of `steptare run` gives way to the script's own, so that there is one account.
        others = [each for each in trainer.callbacks if isinstance(each, SteptareCallback) and each is not self]
        if others and isinstance(self._holder, ScriptRun):
            trainer.callbacks = [each for each in trainer.callbacks if each is not self]
            return
        # Not guarded: a bad option is refused here, before any training.
        replica = (trainer.distributed_sampler_kwargs or {}).get("rank", trainer.global_rank)
        place = Place(trainer.global_rank, trainer.world_size, replica, trainer.local_rank)
        self._holder.settle(type(pl_module).__name__, place)
        if stage == "fit":
            self._holder.before_training(pl_module)
        self._start(trainer, stage)

    @guarded
    def _start(self, trainer: Any, function: str) -> None:
        self._stop()
        self._trainer = trainer
        self._hooks.enter_context(self._holder.driven())
        loop_hooks = watch_loops(
            trainer, make_iterator=self._make_iterator, before_fetch=self._before_fetch, after_fetch=self._after_fetch
        )
        self._sees_fetches = loop_hooks is not None
        if not self._sees_fetches:
            warn("this version of Lightning hides its data loading, so all time between batches counts as data wait")
        for hook in hook_methods(trainer, {"save_checkpoint": self._save}) + (loop_hooks or []):
            self._hooks.callback(hook.remove)
        if not trainer.lightning_module.automatic_optimization:
            self._hooks.callback(raw_updates.watch())
        self.run.describe(framework="lightning")
        stage = self._open(_FUNCTION_PREFIXES[getattr(function, "value", function)])
        stage.preparation.enter_context(self.run.time("prepare"))

    def _stop(self) -> None:
        while self._stages:
            self._stages.pop().close()
        self._hooks.close()
        self._trainer = None

    @guarded
    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._stop()
        # A process that Lightning spawned or forked for this call ends without running exit handlers.
        if multiprocessing.parent_process() is not None and hasattr(trainer.strategy.launcher, "_start_method"):
            self._holder.finish()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self.teardown(trainer, pl_module, "")

    def _save(self, call: Call) -> Around:
        with self.run.time("checkpoint"):
            yield

    # Stages.

    def _open(self, prefix: str) -> _Stage:
        stage = _Stage(prefix, self.run.snapshot(), DrivenLoop(self.run, prefix))
        stage.scopes.enter_context(self.run.phase(prefix))
        self._stages.append(stage)
        return stage

    def _current(self) -> _Stage:
        """The stage that the Trainer is in, opened if need be, with its preparation over."""
        prefix = _STAGE_PREFIXES[self._trainer.state.stage.value]
        while len(self._stages) > 1 and self._stages[-1].prefix != prefix:
            self._stages.pop().close()
        stage = self._stages[-1] if self._stages and self._stages[-1].prefix == prefix else self._open(prefix)
        stage.preparation.close()
        return stage

    @guarded
    def _begin_stage(self, trainer: Any, pl_module: Any) -> None:
        stage = self._current()
        stage.running = True
        if not self._sees_fetches:
            stage.loop.begin_fetch()

    @guarded
    def _end_loop(self, trainer: Any, pl_module: Any) -> None:
        self._current().loop.close()

    @guarded
    def _end_stage(self, trainer: Any, pl_module: Any) -> None:
        stage = self._current()
        self._stages.pop().close()
        if not trainer.sanity_checking:
            self._log(stage, FINAL)

    on_train_epoch_start = on_validation_start = on_test_start = on_predict_start = _begin_stage
    on_train_epoch_end = on_validation_epoch_end = on_test_epoch_end = on_predict_epoch_end = _end_loop
    # Checkpoint callbacks come after all others, so a save at the end of validation is booked to training.
    on_validation_end = on_test_end = on_predict_end = _end_stage

    @guarded
    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._begin_stage(trainer, pl_module)
        # Lightning counts the updates of each optimiser; a step here is a round of them all.
        optimizers = max(len(trainer.optimizers), 1)
        self.run.set_global_step(trainer.global_step // optimizers)
        if 0 < (total := trainer.estimated_stepping_batches) < math.inf:
            self.run.set_total_steps(int(total) // optimizers if total == trainer.max_steps else int(total))

    @guarded
    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        # The phase stays open for the last save.
        stage = self._current()
        stage.loop.close()
        self._log(stage, FINAL)

    # Fetches.

    def _make_iterator(self, call: Call) -> Around:
        # The tuner runs the loops with the callbacks taken away; its time is preparation.
        if self not in self._trainer.callbacks:
            return
        stage = self._current()
        running, stage.running = stage.running, False
        with self.run.time("data_wait"):
            yield
        stage.running = running

    def _before_fetch(self, call: Call) -> Around:
        if self._stages and self._stages[-1].running:
            if self._stages[-1].in_batch:
                self._add_fetched()
            self._stages[-1].loop.begin_fetch()
        yield

    def _after_fetch(self, call: Call) -> Around:
        # A fetch lasts until its batch is on the device, unless the step itself fetches from `dataloader_iter`.
        if self._stages and self._stages[-1].in_batch:
            self._stages[-1].loop.begin_body()
        yield

    # Batches.

    @guarded
    def _begin_batch(self, trainer: Any, pl_module: Any, batch: Any, *args: Any, **kwargs: Any) -> None:
        stage = self._current()
        stage.in_batch = True
        stage.loop.begin_body()
        if stage.prefix == "train":
            self._updates = trainer.global_step + raw_updates.count
        if fetched := fetched_by_the_step(trainer):
            # `batch` is then the step before's.
            self._fetched, self._work = fetched[0], {}
        else:
            # Read now, since a step may take its batch apart.
            self._work = {} if batch is None else self._reader(batch)

    @guarded
    def _end_batch(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, *args: Any, **kwargs: Any) -> None:
        stage = self._current()
        stage.in_batch = False
        self._add_fetched()
        self._add_work(pl_module)
        training = stage.prefix == "train"
        if not training or trainer.global_step + raw_updates.count != self._updates or not trainer.optimizers:
            stage.loop.end_step()
            every = trainer.log_every_n_steps
            if training and every > 0 and (logger_step(trainer) + 1) % every == 0:
                self._record(trainer, outputs)
                self._log(stage, PERIODIC)
        if not self._sees_fetches:
            stage.loop.begin_fetch()

    on_train_batch_start = on_validation_batch_start = on_test_batch_start = on_predict_batch_start = _begin_batch
    on_train_batch_end = on_validation_batch_end = on_test_batch_end = on_predict_batch_end = _end_batch

    @guarded
    def _add_fetched(self) -> None:
        if (fetched := fetched_by_the_step(self._trainer)) and fetched[0] != self._fetched:
            self._fetched = fetched[0]
            self.run.add(**self._reader(fetched[1]))

    @guarded
    def _add_work(self, pl_module: Any) -> None:
        self.run.add(**self._work)
        # The attribute that Lightning's own ThroughputMonitor reads.
        if (flops := getattr(pl_module, "flops_per_batch", None)) is not None and not self._reader.gave_flops:
            self.run.add(flops=flops)

    # Logs.

    @guarded
    def _record(self, trainer: Any, outputs: Any) -> None:
        if (loss := stored.given_fields(outputs).get("loss")) is not None:
            # Lightning has divided it by the number of batches in a step.
            self.run.record("loss", loss * trainer.accumulate_grad_batches)
        if trainer.optimizers and (rate := trainer.optimizers[0].param_groups[0].get("lr")) is not None:
            self.run.record("learning_rate", rate)

    @guarded
    def _log(self, stage: _Stage, names: tuple[str, ...]) -> None:
        if self._adds_to_logs and self._trainer.loggers:
            figures = logged_figures(self.run, stage.prefix, stage.start, names)
            for logger in self._trainer.loggers:
                logger.log_metrics(dict(figures), step=logger_step(self._trainer))
