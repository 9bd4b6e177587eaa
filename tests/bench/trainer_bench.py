"""Samples per second in a Hugging Face Trainer: its own figure, ours, and an independent stopwatch's.

The stopwatch shares no code and no compile hook with Steptare. It times each step with `perf_counter`, fetch
included, evaluations and saves not, and leaves out the steps during which dynamo's count of frames moved.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

NET_TOLERANCE = 0.05
STEADY_TOLERANCE = 0.02
# Batches of 8, so each pass ends in a batch of 3, which forces a recompile.
SAMPLES = 1603

# Each row with the process that measures it. Cold and warm share one compile cache, empty at first.
ROWS = [
    ("cold", "train", "train, compiled, cold cache, 603 steps"),
    ("warm", "train", "the same, warm cache"),
    ("cold", "evaluate", "first `evaluate()` without `train()`, cold cache"),
    ("cold", "evaluate again", "second `evaluate()` on that Trainer"),
    ("warm", "evaluate", "first `evaluate()`, new process, warm cache"),
    ("warm", "evaluate again", "second `evaluate()`, new process, warm cache"),
    ("cold", "predict", "`predict()` after those, cold cache"),
    ("warm", "predict", "`predict()` after those, warm cache"),
    ("eager", "baseline", "eager baseline"),
    ("eager", "resume", "resume at step 180 of 200"),
    ("eager", "resume finished", "resume a finished run"),
    ("eager", "stopped", "stopped by a callback at step 20 of 200"),
    ("eager", "short", "`max_steps=100` on 9 samples"),
    ("eager", "evaluating", "evaluation every 50 steps"),
    ("eager", "clock", "wall clock set back by 5 s"),
]


def measure(part, backend, folder):
    """The rows of one process."""
    import steptare.transformers
    import torch
    import transformers
    from torch._dynamo.utils import counters

    torch.set_num_threads(1)
    steptare.set_log_level("warning")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    class Stopwatch(transformers.TrainerCallback):
        def __init__(self):
            self.seconds = self.samples = self.batch = 0
            self.start()

        def start(self):
            self.compiles = self.compile_count()
            self.started = time.perf_counter()

        @staticmethod
        def compile_count():
            # Backward is compiled lazily, but in the same step as its forward.
            return counters["frames"]["total"]

        def lap(self):
            if self.batch and self.compiles == self.compile_count():
                self.seconds += time.perf_counter() - self.started
                self.samples += self.batch
            self.batch = 0
            self.start()

        def on_epoch_end(self, *args, **kwargs):
            self.lap()

    class TimedTrainer(transformers.Trainer):
        def get_batch_samples(self, *args):
            self.stopwatch.lap()
            return super().get_batch_samples(*args)

        def training_step(self, model, inputs, *args):
            self.stopwatch.batch = len(inputs["input_ids"])
            return super().training_step(model, inputs, *args)

        def prediction_step(self, model, inputs, *args, **kwargs):
            result = super().prediction_step(model, inputs, *args, **kwargs)
            if not self.is_in_train:
                self.stopwatch.batch = len(inputs["input_ids"])
                self.stopwatch.lap()
            return result

        def paused(self, function, *args, **kwargs):
            started = time.perf_counter()
            result = function(*args, **kwargs)
            self.stopwatch.started += time.perf_counter() - started
            return result

        def _evaluate(self, *args, **kwargs):
            return self.paused(super()._evaluate, *args, **kwargs)

        def _save_checkpoint(self, *args, **kwargs):
            return self.paused(super()._save_checkpoint, *args, **kwargs)

    class AtStep(transformers.TrainerCallback):
        def __init__(self, step, action):
            self.step, self.action = step, action

        def on_step_end(self, args, state, control, **kwargs):
            if state.global_step == self.step:
                self.action(control)

    def data(count):
        return [{"input_ids": ids, "labels": ids} for ids in torch.randint(512, (count, 64))]

    def make(samples=SAMPLES, callbacks=(), **arguments):
        torch.manual_seed(0)
        config = transformers.LlamaConfig(
            vocab_size=512, hidden_size=128, intermediate_size=256, num_hidden_layers=1, num_attention_heads=4
        )
        defaults = {"save_strategy": "no", "logging_steps": 50, "use_cpu": True, "disable_tqdm": True}
        trainer = TimedTrainer(
            transformers.LlamaForCausalLM(config),
            transformers.TrainingArguments(folder, **{**defaults, **arguments}),
            train_dataset=data(samples),
            eval_dataset=data(SAMPLES),
            callbacks=list(callbacks),
            preprocess_logits_for_metrics=lambda logits, labels: logits.argmax(-1),
        )
        trainer.remove_callback(transformers.PrinterCallback)
        return trainer

    rows = {}

    def row(name, prefix, trainer, call=lambda trainer: trainer.train().metrics):
        run = steptare.transformers.attach(trainer)
        trainer.stopwatch = stopwatch = Stopwatch()
        trainer.add_callback(stopwatch)
        theirs = call(trainer)
        ours = run.finish()
        trainer.remove_callback(stopwatch)
        rows[name] = {
            "trainer": theirs.get(f"{prefix}_samples_per_second"),
            "net": ours.get(f"{prefix}_samples_per_second"),
            "steady": ours.get(f"{prefix}_steady_samples_per_second"),
            "stopwatch": stopwatch.samples / stopwatch.seconds if stopwatch.samples else None,
            "compile": ours[f"{prefix}_jit_compilation_time"],
            "table": str(ours),
        }

    if part != "eager":
        compiled = {"torch_compile": True, "torch_compile_backend": backend}
        trainer = make(**compiled)
        row("evaluate", "eval", trainer, lambda trainer: trainer.evaluate())
        row("evaluate again", "eval", trainer, lambda trainer: trainer.evaluate())
        row("predict", "test", trainer, lambda trainer: trainer.predict(trainer.eval_dataset).metrics)
        torch.compiler.reset()
        each_epoch = {"eval_strategy": "epoch", "save_strategy": "epoch"}
        row("train", "train", make(num_train_epochs=3, **each_epoch, **compiled))
        return rows

    def resume_at(step):
        return lambda trainer: trainer.train(f"{folder}/checkpoint-{step}").metrics

    row("baseline", "train", make(max_steps=200))
    # With 1,600 samples, step 200 ends an epoch, so a resume from there has no step left.
    row("saving", "train", make(samples=1600, max_steps=200, save_strategy="steps", save_steps=180))
    row("resume", "train", make(samples=1600, max_steps=200), resume_at(180))
    row("resume finished", "train", make(samples=1600, max_steps=200), resume_at(200))
    stop = AtStep(20, lambda control: setattr(control, "should_training_stop", True))
    row("stopped", "train", make(max_steps=200, callbacks=[stop]))
    row("short", "train", make(samples=9, max_steps=100))
    evaluating = make(max_steps=200, eval_strategy="steps", eval_steps=50)
    evaluating.eval_dataset = data(400)
    row("evaluating", "train", evaluating)
    wall_clock = time.time
    set_back = mock.patch("time.time", lambda: wall_clock() - 5)
    row("clock", "train", make(max_steps=200, callbacks=[AtStep(100, lambda control: set_back.start())]))
    set_back.stop()
    return rows


def run_parts(parts, backend):
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        # Inductor keeps its precompiled headers in the temporary folder, wherever its cache is.
        environment = {**os.environ, "TMPDIR": folder, "TORCHINDUCTOR_CACHE_DIR": f"{folder}/cache"}
        for part in parts:
            command = [sys.executable, __file__, "--backend", backend, "--measure", part, f"{folder}/{part}"]
            subprocess.run(command, env=environment, check=True)
            results[part] = json.loads(Path(folder, part + ".json").read_text())
    return results


def compared(rate, stopwatch, tolerance):
    """The cell's text, and whether it meets the target. Where there were no steps there must be no rate."""
    if rate is None or stopwatch is None:
        return shown(rate), rate is None and stopwatch is None
    error = rate / stopwatch - 1
    return f"{shown(rate)} ({error:+.1%})", abs(error) <= tolerance


def shown(rate):
    return "none" if rate is None else f"{rate:,.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="inductor", help="aot_eager is quicker, for working on this file")
    parser.add_argument("--parts", default="cold,warm,eager", help="the processes to run")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        part, folder = arguments.measure
        Path(folder + ".json").write_text(json.dumps(measure(part, arguments.backend, folder)))
        return 0

    results = run_parts(arguments.parts.split(","), arguments.backend)
    print(f"Samples per second with {arguments.backend}. Targets, against the stopwatch:", end=" ")
    print(f"net within {NET_TOLERANCE:.0%}, steady within {STEADY_TOLERANCE:.0%}.\n")
    print("| Case | Trainer | Stopwatch | Steptare net | Steptare steady | Compile (s) |")
    print("|---|--:|--:|--:|--:|--:|")
    missed = {}
    for part, name, title in ROWS:
        if part not in results:
            continue
        row = results[part][name]
        net, net_met = compared(row["net"], row["stopwatch"], NET_TOLERANCE)
        steady, steady_met = compared(row["steady"], row["stopwatch"], STEADY_TOLERANCE)
        cells = [title, shown(row["trainer"]), shown(row["stopwatch"]), net, steady, f"{row['compile']:.1f}"]
        print("| " + " | ".join(cells) + " |")
        if not (net_met and steady_met):
            missed[title] = row["table"]
    for title, table in missed.items():
        print(f"\nMISSED: {title}\n{table}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
