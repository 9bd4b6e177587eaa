"""Trainers that reshape their batches. TRL and DeepSpeed are not installed, so each is a stand-in: a real Trainer
with as much changed as their source changes of the batches.
"""

import contextlib

import pytest
import torch
import transformers
from steptare.transformers import attach
from transformers import Trainer, TrainingArguments

# But for the embedding: attention, the three projections of the MLP, three norms and the head.
WEIGHTS = 4 * 64 + 3 * 64 + 3 * 8 + 8 * 16


class Small(Trainer):
    def __init__(self, folder, rows, collate=None, **arguments):
        sizes = {"vocab_size": 16, "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=1, **sizes))
        arguments |= {"save_strategy": "no", "use_cpu": True, "disable_tqdm": True, "remove_unused_columns": False}
        arguments = {"num_train_epochs": 1, "per_device_train_batch_size": 2, **arguments}
        super().__init__(model, TrainingArguments(str(folder), **arguments), collate, rows, rows)

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        loss = model(input_ids=inputs["input_ids"]).logits.mean()
        return (loss, ()) if return_outputs else loss


def work(trainer, prefix="train", **options):
    run = attach(trainer, **options)
    trainer.train() if prefix == "train" else trainer.evaluate()
    assert run.snapshot().errors == {}
    return {kind: amount for kind, amount in run.snapshot().prefixes[prefix].work.items() if amount}


def ids(*shape):
    return torch.ones(shape, dtype=torch.long)


def text(length=8):
    return {"input_ids": ids(length), "labels": ids(length), "position_ids": torch.arange(length)}


class Generating(Small):
    """As GRPOTrainer: each batch of prompts comes once for each slice of it that is trained on."""

    def get_train_dataloader(self):
        return torch.utils.data.DataLoader([[{"prompt": "a"}] * 6] * 3, batch_size=None)

    def _prepare_inputs(self, prompts):
        rows = 2 if self.model.training else len(prompts)
        mask = torch.tensor([[1, 1, 1, 0, 0]] * rows)
        return {"prompt_ids": ids(rows, 4), "completion_ids": ids(rows, 5), "completion_mask": mask}

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        return super().compute_loss(
            model, {"input_ids": torch.cat([inputs["prompt_ids"], inputs["completion_ids"]], 1)}
        )

    def prediction_step(self, model, inputs, *arguments, **options):
        return self.compute_loss(model, self._prepare_inputs(inputs)).detach(), None, None


def test_grpo_counts_the_completions_that_are_trained_on(tmp_path):
    trainer = Generating(tmp_path, [{"prompt": "a"}] * 4, list, gradient_accumulation_steps=3)
    completions = {"samples": 6, "tokens": 18, "padded_tokens": 30, "loss_tokens": 18}
    assert work(trainer) == completions | {"flops": 6 * WEIGHTS * 6 * 9}
    assert work(trainer, "eval", name="again") == {"samples": 4, "tokens": 12, "padded_tokens": 20, "loss_tokens": 12}


def stack_pairs(pairs):
    mask = torch.tensor([[0, 1, 1, 1]] * len(pairs) + [[0, 1, 0, 0]] * len(pairs))
    return {"input_ids": ids(*mask.shape), "attention_mask": mask | (torch.arange(4) == 0), "completion_mask": mask}


@pytest.mark.parametrize(("name", "pairs"), [("Mine", 5), ("DPOTrainer", 1), ("RewardTrainer", 1)])
def test_a_pair_of_answers_is_one_sample(tmp_path, name, pairs):
    counted = work(type(name, (Small,), {})(tmp_path, [{}] * pairs, stack_pairs))
    each = {"samples": 1, "tokens": 6, "padded_tokens": 8, "loss_tokens": 4, "flops": 6 * WEIGHTS * 8}
    assert counted == {kind: pairs * amount for kind, amount in each.items()}


def test_padding_at_the_end_of_a_padding_free_batch_is_no_sample_and_no_token(tmp_path):
    def flatten(rows):
        return {"input_ids": ids(1, 8), "position_ids": torch.tensor([[0, 1, 2, 0, 1, 0, 0, 0]])}

    counted = work(Small(tmp_path, [{}] * 4, flatten))
    assert (counted["samples"], counted["tokens"], counted["padded_tokens"]) == (4, 10, 16)


@pytest.mark.parametrize("own_estimate", [False, True])
def test_context_parallelism_divides_the_flops_once(tmp_path, own_estimate):
    class Cutting(Small):
        get_cp_size = lambda self: 2  # noqa: E731

        def _prepare_context_parallel_inputs(self, model, inputs):
            inputs["input_ids"].resize_(2, 4)
            return contextlib.nullcontext, inputs

    if own_estimate:
        Cutting.floating_point_ops = lambda self, inputs: 6 * WEIGHTS * inputs["input_ids"].numel()
    counted = work(Cutting(tmp_path, [text()] * 2))
    assert (counted["samples"], counted["tokens"], counted["flops"]) == (2, 16, 6 * WEIGHTS * 16 / 2)


@pytest.mark.parametrize("rows", [1, 2])
def test_the_pieces_of_sequence_parallelism_add_up_over_the_ranks(tmp_path, monkeypatch, rows):
    totals, replicas = {}, set()
    for rank in range(2):

        def piece(samples, rank=rank):
            whole = transformers.default_data_collator(samples)
            whole["shift_labels"] = torch.nn.functional.pad(whole.pop("labels")[:, 1:], (0, 1), value=-100)
            return {name: each.chunk(2, 1)[rank] for name, each in whole.items()}

        kind = type("Ulysses", (Small,), {"get_sp_size": lambda self: 2})
        trainer = kind(tmp_path, [text()] * 2, piece, per_device_train_batch_size=rows)
        with monkeypatch.context() as patch:
            patch.setattr(TrainingArguments, "process_index", rank)
            patch.setattr(TrainingArguments, "world_size", 2)
            run = attach(trainer)
        trainer.train()
        replicas.add(run.snapshot().replica)
        for name, amount in run.snapshot().prefixes["train"].work.items():
            totals[name] = totals.get(name, 0) + amount
    assert replicas == {0, 1}
    assert totals == {"samples": 2, "tokens": 16, "padded_tokens": 16, "loss_tokens": 14, "flops": 6 * WEIGHTS * 16}


@pytest.mark.parametrize("flops", [None, "auto"])
def test_weights_that_zero_3_has_taken_away_are_counted(tmp_path, flops):
    trainer = Small(tmp_path, [text()] * 2)
    whole = work(trainer, flops=flops)["flops"]
    assert whole == pytest.approx(6 * WEIGHTS * 16 + (flops == "auto") * 12 * 8 * 8 * 16, rel=0.04)
    values = {each: each.data for each in trainer.model.parameters()}

    def place(empty):
        for weight, data in values.items():
            weight.ds_numel, weight.ds_shape, weight.data = data.numel(), data.shape, torch.empty(0) if empty else data

    place(empty=True)
    trainer.model.register_forward_pre_hook(lambda *_: place(empty=False))
    trainer.accelerator.backward = lambda loss: (loss.backward(), trainer.model.zero_grad(), place(empty=True))
    assert work(trainer, flops=flops, name="again")["flops"] == whole
    assert trainer.state.total_flos == 0


def test_the_collective_in_a_fetch_is_no_data_wait(tmp_path, clock):
    class Waiting(Small):
        def _get_num_items_in_batch(self, *arguments):
            clock.advance(7)

    run = attach(trainer := Waiting(tmp_path, [text()] * 4), clock=clock)
    trainer.train()
    assert (run.summary()["train_data_wait_time"], run.snapshot().prefixes["train"].time["step"]) == (0, 14)
    assert (run.snapshot().prefixes["train"].steady, run.snapshot().errors) == (14, {})
