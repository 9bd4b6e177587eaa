"""A real Hugging Face Trainer on the manual clock: a sample takes 0.125 s to load, a forward pass 1 s, a save 5 s."""

import copy
import json
import pickle
import re

import pytest
import steptare
import timed
import torch
import transformers
from accelerate.state import GradientState
from steptare.transformers import attach
from transformers import Trainer, TrainerCallback, TrainingArguments


class Model(torch.nn.Module):
    def __init__(self, forward_seconds):
        super().__init__()
        self.embedding = torch.nn.Embedding(16, 16)
        self.spend = forward_seconds

    def forward(self, input_ids, labels, attention_mask=None):
        self.spend()
        logits = self.embedding(input_ids)
        return {"loss": torch.nn.functional.cross_entropy(logits.transpose(1, 2), labels), "logits": logits}


def sample():
    """Six positions, four of them real, three with a loss."""
    return {
        "input_ids": torch.tensor([1, 2, 3, 4, 0, 0]),
        "attention_mask": torch.tensor([1, 1, 1, 1, 0, 0]),
        "labels": torch.tensor([-100, 2, 3, 4, -100, -100]),
    }


class Samples(timed.Samples):
    def sample(self):
        return sample()


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, clock):
        self.clock = clock

    def __iter__(self):
        while True:
            self.clock.advance(0.125)
            yield sample()


class On(TrainerCallback):
    def __init__(self, **actions):
        for event, action in actions.items():
            setattr(
                self, event, lambda args, state, control, action=action, **more: action(state, control, more) and None
            )


@pytest.fixture
def make(clock, tmp_path):
    class SlowSaves(Trainer):
        def _save(self, *args, **kwargs):
            clock.advance(5)
            super()._save(*args, **kwargs)

    def make(samples=10, model=None, trainer_options=None, **arguments):
        arguments = {"per_device_train_batch_size": 4, "per_device_eval_batch_size": 4, "num_train_epochs": 1,
                     "save_strategy": "no", "disable_tqdm": True, "use_cpu": True, **arguments}  # fmt: skip
        data = {"train_dataset": Samples(clock, samples), "eval_dataset": Samples(clock, 6)}
        return SlowSaves(
            model or Model(lambda: clock.advance(1)),
            TrainingArguments(str(tmp_path / "out"), **arguments),
            **{**data, **(trainer_options or {})},
        )

    return make


def figures(run, prefix, *names):
    summary = run.summary()
    assert run.snapshot().errors == {}
    return [summary.get(f"{prefix}_{name}") for name in names]


def test_evaluations_saves_and_set_up_are_taken_off_training(make, clock):
    trainer = make(num_train_epochs=2, eval_strategy="steps", eval_steps=2, save_strategy="epoch")
    trainer.add_callback(On(on_train_begin=lambda *_: clock.advance(30)))
    run = attach(trainer, clock=clock)
    trainer.train()
    assert figures(run, "train", "steps", "samples", "tokens", "padded_tokens", "loss_tokens") == [6, 20, 80, 120, 60]
    assert figures(run, "train", "runtime", "data_wait_time", "checkpoint_time") == [8.5, 2.5, 10]
    assert figures(run, "train", "model_preparation_time", "gross_runtime") == [30, 8.5 + 10 + 30 + 3 * 2.75]
    assert figures(run, "train", "samples_per_second", "steady_samples_per_second") == [20 / 8.5] * 2
    assert figures(run, "eval", "steps", "samples", "runtime", "data_wait_time") == [6, 18, 3 * 2.75, 3 * 0.75]
    assert (run.snapshot().run, run.snapshot().total_steps) == ("out", 6)


def test_the_parts_of_a_step_are_found(make, clock):
    trainer = make()
    trainer.model.embedding.weight.register_hook(lambda _: clock.advance(2))
    trainer.create_optimizer().register_step_post_hook(lambda *_: clock.advance(4))
    run = attach(trainer, clock=clock)
    trainer.train()
    parts = figures(run, "train", *(f"part_{name}_time" for name in ("forward", "backward", "optimizer", "rest")))
    assert parts == [3, 6, 12, 0]


def test_a_step_is_one_update_however_many_batches_it_accumulates(make, clock):
    trainer = make(samples=18, gradient_accumulation_steps=2)
    run = attach(trainer, clock=clock)
    trainer.train()
    assert figures(run, "train", "steps", "samples", "runtime") == [3, 18, 5 + 18 / 8]
    assert run.snapshot().global_step == trainer.state.global_step == 3


def test_logging_is_other_and_metrics_are_no_data_wait(make, clock):
    def compute_metrics(prediction):
        clock.advance(7)
        return {}

    trainer = make(logging_steps=1, trainer_options={"compute_metrics": compute_metrics})
    trainer.add_callback(On(on_log=lambda state, control, more: clock.advance(2 * ("loss" in more["logs"]))))
    run = attach(trainer, clock=clock)
    trainer.train()
    trainer.evaluate()
    prefixes = run.snapshot().prefixes
    assert [prefixes["train"].time[name] for name in ("step", "data_wait", "other")] == [3, 1.25, 6]
    assert [prefixes["eval"].time[name] for name in ("step", "data_wait", "other")] == [2, 0.75, 7]
    assert prefixes["eval"].steady == 2.75


def test_a_resume_counts_only_what_this_process_did(make, clock, tmp_path):
    make(samples=20, save_strategy="steps", save_steps=3).train()
    trainer = make(samples=20)
    run = attach(trainer, clock=clock)
    trainer.train(str(tmp_path / "out/checkpoint-3"))
    assert figures(run, "train", "steps", "samples", "samples_per_second") == [2, 8, 8 / 3]
    assert (run.snapshot().first_step, run.snapshot().global_step) == (3, 5)

    finished = make(samples=20)
    run = attach(finished, clock=clock)
    finished.train(str(tmp_path / "out/checkpoint-5"))
    assert figures(run, "train", "steps", "samples_per_second") == [0, None]


def test_reading_past_a_streams_start_on_resume_is_preparation(make, clock, tmp_path):
    stream = {"train_dataset": Stream(clock)}
    make(max_steps=10, save_strategy="steps", save_steps=6, trainer_options=stream).train()
    trainer = make(max_steps=10, trainer_options=stream)
    run = attach(trainer, clock=clock)
    trainer.train(str(tmp_path / "out/checkpoint-6"))
    # Six batches skipped, the first to train on, and the one that accelerate reads ahead.
    assert figures(run, "train", "steps", "model_preparation_time", "data_wait_time") == [4, 8 * 0.5, 3 * 0.5]


def test_an_early_stop_counts_the_steps_taken(make, clock):
    stop = On(on_step_end=lambda state, control, _: setattr(control, "should_training_stop", state.global_step == 2))
    trainer = make(samples=400, trainer_options={"callbacks": [stop]})
    run = attach(trainer, clock=clock)
    trainer.train()
    assert figures(run, "train", "steps", "samples") == [2, 8]


@pytest.mark.parametrize("error", [RuntimeError("out of memory"), KeyboardInterrupt()])
@pytest.mark.parametrize(("failing_forward", "eval_samples"), [(3, 4), (4, 6)])
def test_an_exception_passes_through_and_closes_every_phase(make, clock, error, failing_forward, eval_samples):
    calls = []

    def forward():
        clock.advance(1)
        calls.append(None)
        if len(calls) == failing_forward:
            raise error

    trainer = make(model=Model(forward), eval_strategy="steps", eval_steps=1)
    run = attach(trainer, clock=clock)
    with pytest.raises(type(error)) as raised:
        trainer.train()
    assert raised.value is error
    gross = run.summary()["train_gross_runtime"]
    clock.advance(100)
    assert figures(run, "train", "steps", "samples", "gross_runtime") == [1, 4, gross]
    assert figures(run, "eval", "samples") == [eval_samples]


def test_prefixes_are_the_trainers_own(make, clock):
    trainer = make()
    run = attach(trainer, clock=clock)
    trainer.predict(Samples(clock, 5))
    trainer.evaluate({"news": Samples(clock, 2), "code": Samples(clock, 3)})
    trainer.evaluate(Samples(clock, 7), None, "held_out")
    trainer.evaluation_loop(trainer.get_eval_dataloader(), "By hand", metric_key_prefix="direct")
    samples = {name: totals.work["samples"] for name, totals in run.snapshot().prefixes.items()}
    assert samples == {"none": 0, "test": 5, "eval_news": 2, "eval_code": 3, "held_out": 7, "direct": 6}
    assert type(trainer.callback_handler.eval_dataloader).__name__ == "DataLoaderShard"


def test_scoring_the_training_set_under_the_name_train_is_no_training(make, clock):
    trainer = make(num_train_epochs=2)
    trainer.add_callback(On(on_epoch_end=lambda *_: trainer.evaluate(trainer.train_dataset, metric_key_prefix="train")))
    run = attach(trainer, clock=clock)
    trainer.train()
    trainer.predict(trainer.train_dataset, metric_key_prefix="train")
    assert figures(run, "train", "steps", "samples", "runtime") == [6, 20, 8.5]
    assert figures(run, "eval_train", "samples", "runtime") == [20, 8.5]
    assert figures(run, "test_train", "samples") == [10]
    assert run.snapshot().global_step == 6
    assert "loss" in run.snapshot().prefixes["eval_train"].scalars


def test_figures_reach_the_logs_and_the_trainers_own_stay_as_they_are(make, clock):
    def work(attached):
        seen = []
        torch.manual_seed(0)
        trainer = make(logging_steps=2)
        trainer.add_callback(On(on_log=lambda state, control, more: seen.append(more["logs"])))
        run = attach(trainer, clock=clock) if attached else None
        returned = [trainer.train().metrics, trainer.evaluate(), trainer.evaluate()]
        returned.append(trainer.predict(trainer.eval_dataset).metrics)
        return run, seen, returned, trainer.state.log_history

    _, _, plain_returned, plain_history = work(attached=False)
    run, (periodic, final, _, second_eval, predicted), returned, history = work(attached=True)
    assert periodic["steptare/train_samples_per_second"] == 8 / 3.25
    assert final["steptare/train_samples"] == 10
    assert (second_eval["steptare/eval_samples"], second_eval["steptare/eval_runtime"]) == (6, 2.75)
    assert predicted["steptare/test_samples_per_second"] == 6 / 2.75
    assert [list(metrics) for metrics in returned] == [list(metrics) for metrics in plain_returned]
    assert [{key for key in entry if not key.startswith("steptare/")} for entry in history] == [
        set(entry) for entry in plain_history
    ]
    assert history[0]["loss"] == plain_history[0]["loss"] == run.snapshot().prefixes["train"].scalars["loss"]
    assert json.loads(json.dumps(history)) == history


def test_a_faulty_work_function_is_reported_once_and_training_goes_on(make, clock, capfd, faults):
    trainer = make()
    run = attach(trainer, clock=clock, work=lambda batch: batch["missing"], log=False)
    assert trainer.train().global_step == 3
    assert figures(run, "train", "steps", "samples") == [3, 0]
    assert capfd.readouterr().err.count("KeyError('missing')") == 1
    assert not any("steptare" in key for entry in trainer.state.log_history for key in entry)

    run = attach(trainer, clock=clock, work=lambda batch: {"pictures": 1})
    assert trainer.train().global_step == 3
    trainer.evaluate()
    assert "pictures" in capfd.readouterr().err
    assert figures(run, "eval", "steps") == [2]
    faults.clear()


def test_attaching_again_never_counts_twice(make, clock):
    trainer = make()
    first = attach(trainer, clock=clock)
    assert attach(trainer) is first
    given = steptare.Run("mine", clock=clock)
    assert attach(trainer, given) is attach(trainer, given) is given
    trainer.train()
    assert first.snapshot().finished
    assert figures(given, "train", "steps", "samples") == [3, 10]
    attach(trainer, name="third")
    assert not given.snapshot().finished


def test_bad_arguments_are_refused_at_once(make):
    trainer = make()
    with pytest.raises(TypeError, match="takes a transformers.Trainer, not a Model"):
        attach(trainer.model)
    with pytest.raises(TypeError, match="'sevre' is not an option"):
        attach(trainer, sevre=":0")
    with pytest.raises(TypeError, match=r"\(serve\) came with a run"):
        attach(trainer, steptare.Run("mine"), serve=":0")
    with pytest.raises(TypeError, match="give a steptare.Run"):
        attach(trainer, "name")
    with pytest.raises(TypeError, match="work is 3"):
        attach(trainer, work=3)
    with pytest.raises(ValueError, match="first_step"):
        attach(trainer, first_step=-1)
    assert "train" not in vars(trainer)


def llama():
    sizes = {"vocab_size": 16, "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=1, **sizes))


def test_flops_are_the_trainers_and_a_copy_of_it_is_not_measured(tmp_path):
    # Accelerate keeps, in every Trainer, weak references to loaders that other tests have left unfinished.
    GradientState._reset_state()
    args = TrainingArguments(str(tmp_path), num_train_epochs=1, save_strategy="no", use_cpu=True, disable_tqdm=True)
    trainer = Trainer(llama(), args, train_dataset=[sample()] * 10)
    run = attach(trainer, peak_flops_per_second=1e12)
    for twin in (copy.deepcopy(trainer), pickle.loads(pickle.dumps(trainer))):
        assert twin.train().global_step == 2
    assert trainer.state.global_step == 0
    trainer.train()
    assert trainer.state.total_flos == run.summary()["train_flops"] > 0
    assert run.summary()["train_samples"] == 10
    assert run.summary()["train_mfu"] > 0


def test_the_model_card_has_none_of_our_figures(tmp_path):
    def card(attached):
        torch.manual_seed(0)
        args = TrainingArguments(str(tmp_path), eval_strategy="epoch", save_strategy="no", use_cpu=True)
        trainer = Trainer(llama(), args, train_dataset=[sample()], eval_dataset=[sample()])
        if attached:
            attach(trainer)
        trainer.train()
        trainer.create_model_card()
        assert ("steptare/eval_samples" in trainer.state.log_history[0]) == attached
        return (tmp_path / "README.md").read_text()

    assert card(attached=False) == card(attached=True)


def test_the_exporters_finer_options_pass_through(make, clock, tmp_path):
    trainer = make()
    run = attach(trainer, clock=clock, name="mine", textfile=tmp_path / "mine.prom", textfile_interval=60)
    trainer.train()
    run.finish()
    assert re.search(r'^steptare_samples_total{.*prefix="train".*} 10$', (tmp_path / "mine.prom").read_text(), re.M)


def test_ranks_that_split_a_model_are_one_replica(make, clock, monkeypatch):
    trainer = make()
    trainer.model._tp_size = 2
    monkeypatch.setattr(TrainingArguments, "process_index", 3)
    monkeypatch.setattr(TrainingArguments, "world_size", 4)
    snapshot = attach(trainer, clock=clock).snapshot()
    assert (snapshot.rank, snapshot.world_size, snapshot.replica) == (3, 4, 1)


def test_real_compiles_are_booked_to_the_phase_that_waits_for_them(make, clock):
    def backend(graph, inputs):
        clock.advance(60)
        return graph.forward

    torch.compiler.reset()
    model = Model(lambda: None)
    model.embedding.forward = torch.compile(lambda ids: model.embedding.weight[ids], backend=backend)
    model.spend = lambda: clock.advance(1)
    trainer = make(model=model, num_train_epochs=2)
    run = attach(trainer, clock=clock)
    trainer.train()
    trainer.evaluate()
    # The short batch recompiles, and so does turning gradients off.
    assert figures(run, "train", "compiles", "jit_compilation_time", "samples_per_second") == [2, 120, 20 / 8.5]
    assert run.snapshot().prefixes["train"].steady_steps == 4
    assert figures(run, "eval", "compiles", "samples_per_second") == [1, 6 / 2.75]
