"""Lightning, with a batch that makes its fields when they are asked for."""

import logging
import warnings

import lightning
import torch
from harness import show


class Batch(dict):
    def __getitem__(self, key):
        return super().__getitem__(key) + torch.rand(1)


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 1)

    def transfer_batch_to_device(self, batch, device, dataloader_idx):
        return batch

    def training_step(self, batch):
        return self.layer(batch["input_ids"]).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


warnings.simplefilter("ignore")
logging.disable(logging.INFO)
lightning.seed_everything(0)
module = Module()
loader = torch.utils.data.DataLoader(torch.ones(8, 3), 4, collate_fn=lambda rows: Batch(input_ids=torch.stack(rows)))
lightning.Trainer(accelerator="cpu", max_epochs=2, barebones=True).fit(module, loader)
show(module)
