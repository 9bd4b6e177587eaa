"""The work in a Hugging Face Trainer's batches, where its subclasses and its kinds of parallelism reshape them."""

from typing import Any

import torch
from transformers import Trainer

from steptare._frameworks.batch_work import Share, Work, WorkReader
from steptare._hooks import stored

_OF_PAIRS = ("DPOTrainer", "RewardTrainer", "DataCollatorForPreference", "DataCollatorForVisionPreference")


def _size(trainer: Any, kind: str) -> int:
    return max(int(getattr(trainer, f"get_{kind}_size", lambda: 1)()), 1)


class TrainerWork:
    def __init__(self, trainer: Any, reader: WorkReader) -> None:
        self._trainer = trainer
        self._reader = reader
        # Under tensor and context parallelism, adjacent ranks are given the same batch.
        self.ranks_per_replica = _size(trainer, "tp") * _size(trainer, "cp")
        # Under DeepSpeed's sequence parallelism, each is given its own piece of every sequence that is trained on.
        pieces = _size(trainer, "sp")
        piece = trainer.args.process_index // self.ranks_per_replica % pieces
        self._share = Share(piece, pieces) if pieces > 1 else None
        # By whether it is training's: the loader's batch size, and whether its first batch showed pairs.
        self._batch_size: dict[bool, int | None] = {}
        self._has_pairs: dict[bool, bool] = {}
        self._weights: tuple[int, int] | None = None  # A model's identity, and its weights but for the embeddings.
        self._positions = 0
        self._generated = False

    def begin_training(self) -> None:
        """Before the model is wrapped, since FSDP hides the sizes of its weights."""
        if not getattr(self._trainer, "is_fsdp_enabled", False):
            self._weights = None
        self._count_weights()

    def begin_loop(self, loader: Any, *, training: bool) -> None:
        self._batch_size[training] = getattr(getattr(loader, "batch_sampler", None), "batch_size", None)
        self._has_pairs.pop(training, None)

    def of(self, batch: Any, *, training: bool) -> Work:
        """Before the step, which may cut the batch in place."""
        self._positions, self._generated = self._positions_in(batch), False
        tokenizer = getattr(self._trainer, "processing_class", None)
        pad = getattr(tokenizer, "pad_token_id", None)
        # Where one token both pads and ends a text, it does not tell padding from text.
        pad = None if pad == getattr(tokenizer, "eos_token_id", None) else pad
        work = self._reader(batch, pad, self._share if training else None)
        batch = stored.given_fields(batch)
        if not self._reader.is_given and self._stacks_pairs(batch, training):
            return {**work, "samples": len(batch["input_ids"]) // 2}
        return work

    def of_generated(self, inputs: Any) -> Work | None:
        """GRPO and RLOO fetch prompts, each many times. What reaches the loss is a slice of their completions."""
        inputs = stored.given_fields(inputs)
        if not {"prompt_ids", "completion_ids", "completion_mask"} <= inputs.keys():
            return None
        completions = inputs["completion_ids"]
        self._positions, self._generated = inputs["prompt_ids"].numel() + completions.numel(), True
        if self._reader.is_given:
            return None
        tokens = (inputs["completion_mask"] * inputs.get("tool_mask", 1) != 0).sum()
        return {
            "samples": len(completions),
            "tokens": tokens,
            "padded_tokens": completions.numel(),
            "loss_tokens": tokens,
        }

    def flops(self, estimate: float, batch: object, estimator: object) -> float:
        """This rank's share of the last batch's, from what `floating_point_ops` gave for it after the step."""
        if getattr(estimator, "__func__", None) is Trainer.floating_point_ops:
            estimate = 6 * self._positions * self._count_weights()
        elif not self._generated and (left := self._positions_in(batch)):
            estimate *= self._positions / left
        return estimate / self.ranks_per_replica

    def _positions_in(self, batch: object) -> int:
        name = getattr(self._trainer.model, "main_input_name", "input_ids")
        field = (stored.fields(batch) or {}).get(name)
        return int(field.numel()) if isinstance(field, torch.Tensor) else 0

    def _stacks_pairs(self, batch: Any, training: bool) -> bool:
        """Preference training puts the rejected rows under the chosen, and has no labels."""
        if "labels" in batch or stored.rank(batch.get("input_ids")) != 2:
            return False
        if training not in self._has_pairs:
            kinds = (*type(self._trainer).__mro__, *type(self._trainer.data_collator).__mro__)
            is_named = any(kind.__name__ in _OF_PAIRS for kind in kinds)
            self._has_pairs[training] = is_named or len(batch["input_ids"]) == 2 * (self._batch_size.get(training) or 0)
        return self._has_pairs[training] and len(batch["input_ids"]) % 2 == 0

    def _count_weights(self) -> int:
        model = self._trainer.model
        if not hasattr(model, "num_parameters"):
            return 0
        if self._weights is None or self._weights[0] != id(model):
            tables = {id(each.weight) for each in model.modules() if isinstance(each, torch.nn.Embedding)}
            # ZeRO-3 leaves a weight empty, and keeps its size beside it.
            weights = [each for each in model.parameters() if id(each) not in tables and hasattr(each, "ds_numel")]
            away = sum(each.ds_numel - each.numel() for each in weights)
            self._weights = id(model), model.num_parameters(exclude_embeddings=True) + away
        return self._weights[1]
