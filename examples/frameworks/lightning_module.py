"""A Lightning module, measured by one callback."""

import tempfile

import torch
from lightning.pytorch import LightningModule, Trainer
from steptare.lightning import SteptareCallback
from torch.utils.data import DataLoader, TensorDataset


class Regression(LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        x, y = batch
        return torch.nn.functional.mse_loss(self.layer(x), y)

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        self.log("val_loss", self.training_step(batch))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.1)


train_loader = DataLoader(TensorDataset(torch.randn(100, 8), torch.randn(100, 1)), batch_size=8)
val_loader = DataLoader(TensorDataset(torch.randn(20, 8), torch.randn(20, 1)), batch_size=8)

with tempfile.TemporaryDirectory() as folder:
    callback = SteptareCallback()
    trainer = Trainer(max_epochs=2, callbacks=[callback], default_root_dir=folder)
    trainer.fit(Regression(), train_loader, val_loader)
    print(callback.run.finish())
