"""Factories for `steptare bench`, as in: steptare bench examples/bench/models.py:dense --batch-size 8,64"""

import torch
from torch import nn


def dense(batch_size: int = 32) -> tuple[nn.Module, torch.Tensor]:
    blocks = [nn.Sequential(nn.LayerNorm(256), nn.Linear(256, 256), nn.GELU()) for _ in range(4)]
    return nn.Sequential(*blocks), torch.randn(batch_size, 256)


class Recommender(nn.Module):
    def __init__(self, tables: int, rows: int, width: int) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.EmbeddingBag(rows, width) for _ in range(tables))
        self.head = nn.Sequential(nn.Linear(tables * width, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, ids: torch.Tensor, clicked: torch.Tensor) -> torch.Tensor:
        features = torch.cat([table(ids[:, i]) for i, table in enumerate(self.tables)], dim=1)
        return nn.functional.binary_cross_entropy_with_logits(self.head(features), clicked)


def embeddings(batch_size: int = 256) -> tuple[nn.Module, dict[str, torch.Tensor]]:
    # On meta the 256 MiB of tables take no memory until each rank makes its own part.
    with torch.device("meta"):
        module = Recommender(tables=8, rows=2**17, width=64)
    return module, {"ids": torch.randint(2**17, (batch_size, 8, 4)), "clicked": torch.ones(batch_size, 1)}
