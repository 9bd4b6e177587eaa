"""A Hugging Face Trainer on a small Llama, measured by one line."""

import tempfile

import steptare.transformers
import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

config = LlamaConfig(vocab_size=64, hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2)
texts = [{"input_ids": ids, "labels": ids} for ids in torch.randint(64, (100, 16))]

with tempfile.TemporaryDirectory() as folder:
    args = TrainingArguments(folder, run_name="llama", num_train_epochs=2, eval_strategy="epoch")
    trainer = Trainer(LlamaForCausalLM(config), args, train_dataset=texts, eval_dataset=texts[:20])

    run = steptare.transformers.attach(trainer)
    trainer.train()
    print(run.finish())
