"""Keras, on torch and again in JAX's environment. A batch takes 0.25 s to load."""

import importlib.util
import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import steptare

BACKEND = os.environ["KERAS_BACKEND"] = "jax" if importlib.util.find_spec("jax") else "torch"
keras = importlib.import_module("keras")
GROUPS = [1, 3] if BACKEND == "jax" else [1]


class Batches(keras.utils.PyDataset):
    def __init__(self, clock, samples):
        super().__init__()
        self.clock, self.samples = clock, samples

    def __len__(self):
        return -(-self.samples // 4)

    def __getitem__(self, index):
        self.clock.advance(0.25)
        size = min(4, self.samples - 4 * index)
        return np.ones((size, 3), "float32"), np.ones((size, 1), "float32")


def compiled(optimizer="sgd", **options):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)], name="line")
    model.compile(optimizer, "mse", **options)
    return model


@pytest.mark.parametrize("group", GROUPS)
def test_steps_samples_and_waits_whatever_the_steps_per_execution(clock, tmp_path, group):
    def fit(*callbacks):
        model = compiled(steps_per_execution=group)
        model.fit(
            Batches(clock, 18),
            validation_data=Batches(clock, 6),
            epochs=2,
            shuffle=False,
            verbose=0,
            callbacks=list(callbacks),
        )
        return model

    class Slow(keras.layers.Layer):
        def save_own_variables(self, store):
            clock.advance(5)

    class Save(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            keras.Sequential([keras.Input((1,)), Slow()]).save_weights(tmp_path / "saved.weights.h5")

    callback = steptare.keras.SteptareCallback(clock=clock)
    model = fit(callback, Save())
    model.predict(np.ones((5, 3)), batch_size=2, verbose=0, callbacks=[callback])
    summary = callback.run.finish()
    keys = ("train_steps", "train_samples", "eval_steps", "eval_samples", "predict_steps", "predict_samples")
    assert [summary[key] for key in keys] == [10, 36, 4, 12, 3, 5]
    assert (summary["train_checkpoint_time"], summary["train_data_wait_time"]) == (10, 2.5)
    assert (callback.run.name, "loss" in callback.run.snapshot().prefixes["train"].scalars) == ("line", True)
    assert np.array_equal(model.get_weights()[0], fit().get_weights()[0])


def test_accumulation_resuming_and_an_exception(clock):
    class Fail(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            if batch == 4:
                raise ZeroDivisionError

    model = compiled(keras.optimizers.SGD(gradient_accumulation_steps=2))
    model.fit(Batches(clock, 16), verbose=0)
    function, callback = model.train_function, steptare.keras.SteptareCallback(clock=clock)
    with pytest.raises(ZeroDivisionError):
        model.fit(Batches(clock, 40), verbose=0, callbacks=[callback, Fail()])
    clock.advance(100)
    summary, snapshot = callback.run.finish(), callback.run.snapshot()
    assert (summary["train_steps"], summary["train_samples"], snapshot.global_step) == (2, 16, 4)
    assert summary["train_runtime"] < 2 and model.train_function is function and snapshot.errors == {}


def test_an_unchanged_script_with_a_language_model(tmp_path):
    (tmp_path / "job.py").write_text(
        "import keras, numpy as np\n"
        "model = keras.Sequential([keras.layers.Embedding(9, 2), keras.layers.Dense(9)])\n"
        f"model.compile('sgd', 'sparse_categorical_crossentropy', steps_per_execution={GROUPS[-1]})\n"
        "model.fit(np.ones((20, 5), int), np.ones((20, 5), int), 4, validation_split=0.2, verbose=0)\n"
    )
    command = [sys.executable, "-m", "steptare", "run", "--json", "out.json", "job.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "[warning]" not in done.stderr, done.stderr
    summary = json.loads((tmp_path / "out.json").read_text())
    assert [summary[key] for key in ("train_steps", "train_samples", "train_tokens", "eval_samples")] == [4, 16, 80, 4]


def test_the_example_has_one_account_under_the_command():
    example = os.path.join(os.path.dirname(__file__), "../../examples/frameworks/keras_model.py")
    done = subprocess.run(
        [sys.executable, "-m", "steptare", "run", example], capture_output=True, text=True, timeout=300
    )
    assert re.search(r"^run line: .*\nsamples +320 +80 +-\n", done.stdout, re.DOTALL), done.stderr
    assert re.search(r"\nsamples +320 +80 +-\n", done.stderr) and done.stderr.count(": wall time") == 1


def test_a_subclass_hears_of_the_end_of_training_only_once(clock):
    ends = []

    class Mine(steptare.keras.SteptareCallback):
        def on_train_end(self, logs=None):
            ends.append(logs)
            super().on_train_end(logs)

    callback = Mine(clock=clock)
    compiled().fit(Batches(clock, 4), validation_data=Batches(clock, 4), epochs=2, verbose=0, callbacks=[callback])
    summary = callback.run.finish()
    assert (len(ends), summary["train_steps"], summary["eval_steps"]) == (1, 2, 2)
