"""A script that knows nothing of Steptare: steptare run plain_loop.py --epochs 2"""

import argparse

import torch
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=1)
parser.add_argument("--backend", default="aot_eager")
args = parser.parse_args()

train_loader = DataLoader(TensorDataset(torch.randn(1000, 8), torch.randn(1000, 1)), batch_size=16, shuffle=True)
val_loader = DataLoader(TensorDataset(torch.randn(200, 8), torch.randn(200, 1)), batch_size=20)
model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
model.compile(backend=args.backend)

for epoch in range(args.epochs):
    for x, y in train_loader:
        torch.nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()
        optimizer.zero_grad()
    with torch.no_grad():
        losses = [torch.nn.functional.mse_loss(model(x), y) for x, y in val_loader]
    print(f"epoch {epoch}: validation loss {sum(losses) / len(losses):.3f}")
