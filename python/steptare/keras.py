"""One line for Keras 3, on JAX or on torch.

callback = steptare.keras.SteptareCallback(serve="127.0.0.1:19464")
model.fit(x, y, callbacks=[callback])
print(callback.run.finish())
"""

import contextlib
import functools
import importlib
import itertools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from steptare import Run, Scope
from steptare._frameworks.batch_work import Work, WorkFunction, WorkReader
from steptare._frameworks.driven_loop import DrivenLoop
from steptare._frameworks.run_holder import RunHolder
from steptare._hooks import stored
from steptare._hooks.around import Around, Call, Hooked
from steptare._hooks.faults import guarded
from steptare._hooks.taps import make_tap, never_called, take_up
from steptare._process import lifetime

try:
    _keras: Any = importlib.import_module("keras")
except ImportError as error:
    raise ImportError("steptare.keras needs Keras 3 and its backend: pip install keras") from error

__all__ = ["SteptareCallback"]

if TYPE_CHECKING:
    _Callback = object
else:
    _Callback = _keras.callbacks.Callback

_BACKENDS = ("jax", "torch")


class _Stage:
    """One `fit`, evaluation or prediction. A callback sees no batch, so this hooks into the model's step function."""

    def __init__(self, callback: "SteptareCallback", prefix: str, function: str) -> None:
        self.run = callback.run
        self.loop = DrivenLoop(self.run, prefix)
        self._reader, self._model = callback._reader, callback.model
        self._trains = prefix == "train"
        self._group = (getattr(self._model.optimizer, "gradient_accumulation_steps", 0) or 1) if self._trains else 1
        self._reads_text = _reads_text(self._model)
        self._batches = 0
        self._batch: Any = None
        self._output: Any = None
        self._scopes = contextlib.ExitStack()
        self._scopes.enter_context(self.run.phase(prefix))
        self._scopes.callback(Hooked(getattr(self._model, function), self._execute).remove)

    def close(self) -> None:
        with self._scopes:
            if self._output is not None and _keras.backend.backend() == "jax":
                importlib.import_module("jax").block_until_ready(self._output)
            self.loop.close()

    def _execute(self, call: Call) -> Around:
        on_jax = len(call.args) == 2
        if on_jax:
            # One call takes up to steps_per_execution batches from this iterator.
            call.args[1] = map(self._fetch, itertools.repeat(call.args[1]))
        else:
            self._begin(call.args[0][0])
        self._output = yield
        if on_jax:
            self._output = self._output[0]
        if self._trains and "loss" in self._output:
            self.run.record("loss", self._output["loss"])
        self._end()

    def _fetch(self, batches: Any) -> Any:
        guarded(self._end)()
        self.loop.begin_fetch()
        guarded(self._begin)(batch := next(batches))
        return batch

    def _begin(self, batch: object) -> None:
        self.loop.begin_body()
        self._batch = batch

    def _end(self) -> None:
        if self._batch is not None:
            batch, self._batch = self._batch, None
            self.run.add(**self._work(batch))
            self._batches += 1
            if self._batches % self._group == 0:
                self.loop.end_step()

    def _work(self, batch: Any) -> Work:
        if self._reader.is_given:
            return self._reader(batch)
        inputs = batch[0] if isinstance(batch, tuple | list) else batch
        is_text = self._reads_text and stored.rank(inputs) == 2 and "int" in str(inputs.dtype)
        return self._reader({"input_ids": inputs} if is_text else inputs)


class _Open(threading.local):
    def __init__(self) -> None:
        self.stages: list[_Stage] = []


_open = _Open()


class SteptareCallback(_Callback):
    """Measures `fit`, `evaluate` and `predict`, as the prefixes `train`, `eval` and `predict`.

    Args:
        run: The run to book into. By default a new one, made with `options`.
        work: Gives the work in a batch as keyword arguments for `Run.add`, instead of our own count.
        options: Those of `Run`, and `name`: by default the model's.
    """

    model: Any

    def __init__(self, run: Run | None = None, *, work: WorkFunction | None = None, **options: Any) -> None:
        if _keras.backend.backend() not in _BACKENDS:
            raise RuntimeError(f"Keras runs on {_keras.backend.backend()}: set KERAS_BACKEND to jax or torch")
        super().__init__()
        self._holder = RunHolder(run, options)
        self._reader = WorkReader(work)
        _watch_calls()

    @property
    def run(self) -> Run:
        """The run."""
        return self._holder.run

    def on_train_begin(self, logs: object = None) -> None:
        self._begin("train", "train_function")
        self._resume()

    def on_test_begin(self, logs: object = None) -> None:
        self._begin("eval", "test_function")

    def on_predict_begin(self, logs: object = None) -> None:
        self._begin("predict", "predict_function")

    def on_train_end(self, logs: object = None) -> None:
        _close_from(len(_open.stages) - 1)

    on_test_end = on_predict_end = on_train_end

    def _begin(self, prefix: str, function: str) -> None:
        # Not guarded: a bad option is refused here, before any training.
        self._holder.settle(self.model.name, None)
        if prefix == "train" and not _open.stages:
            self._holder.before_training(self.model)
        self._open(prefix, function)

    @guarded
    def _open(self, prefix: str, function: str) -> None:
        _open.stages.append(_Stage(self, prefix, function))

    @guarded
    def _resume(self) -> None:
        if self.run.snapshot().global_step == 0:
            self.run.set_global_step(int(_keras.ops.convert_to_numpy(self.model.optimizer.iterations)))

    @classmethod
    def _join_every_call(cls, holder: Callable[[], RunHolder]) -> None:
        """For `steptare run`. A callback of the script's own takes its place."""

        def join(args: tuple[Any, ...], result: object, error: object) -> None:
            listed = args[0]
            if (
                error is None
                and listed.model is not None
                and not any(isinstance(each, cls) for each in listed.callbacks)
            ):
                callback: Any = cls()
                callback._holder = holder()
                callback.set_model(listed.model)
                listed.callbacks = [*listed.callbacks, callback]

        if _keras.backend.backend() in _BACKENDS:
            _watch_calls()
            make_tap(take_up, join, _keras.callbacks.CallbackList.__init__)


def _reads_text(model: Any) -> bool:
    layers, kinds = model._flatten_layers(), _keras.layers
    words = {layer.input_dim for layer in layers if isinstance(layer, kinds.Embedding)}
    is_sequential = any(isinstance(layer, kinds.RNN | kinds.MultiHeadAttention) for layer in layers)
    return bool(words) and (is_sequential or any(getattr(layer, "units", None) in words for layer in layers))


@guarded
def _close_from(depth: int) -> None:
    while len(_open.stages) > max(depth, 0):
        _open.stages.pop().close()


@functools.cache
def _watch_calls() -> None:
    """Keras tells no callback of an exception, a save or, on torch, a fetch."""

    def before_save(*call: object) -> Scope | None:
        return _open.stages[-1].run.time("checkpoint") if _open.stages else None

    def before_fetch(*call: object) -> None:
        if _open.stages:
            _open.stages[-1].loop.begin_fetch()

    def before_call(*call: object) -> int:
        # Before any callback, Keras tries the model on a batch.
        if lifetime.script is not None:
            lifetime.script.pause()
        return len(_open.stages)

    def after_call(depth: int, *end: object) -> None:
        _close_from(depth)
        if lifetime.script is not None:
            lifetime.script.resume()

    model = _keras.Model
    make_tap(before_call, after_call, model.fit, model.evaluate, model.predict)
    make_tap(before_save, lambda scope, *end: scope.close(), model.save, model.save_weights)
    iterators = importlib.import_module("keras.src.trainers.epoch_iterator")
    make_tap(before_fetch, never_called, iterators.EpochIterator.__next__)
