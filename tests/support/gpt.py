"""A small GPT, and the usual formula for its FLOPs."""

import torch
from torch import nn

WIDTH, LAYERS, HEADS, WORDS = 64, 2, 4, 96


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(2))
        self.mix, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH), nn.Dropout(0.1))

    def forward(self, x):
        parts = (each.unflatten(-1, (HEADS, -1)).transpose(1, 2) for each in self.mix(self.norms[0](x)).chunk(3, -1))
        x = x + self.out(nn.functional.scaled_dot_product_attention(*parts, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mlp(self.norms[1](x))


class Gpt(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, WIDTH), nn.Embedding(256, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.head = nn.Linear(WIDTH, WORDS, bias=False)
        self.head.weight = self.words.weight

    def forward(self, text):
        x = self.words(text) + self.places(torch.arange(text.shape[1], device=text.device))
        return nn.functional.cross_entropy(self.head(self.blocks(x)).flatten(0, 1), text.flatten())


def usual_flops(model, rows, length):
    """6 N + 12 L H Q T for each token, from appendix B of the PaLM paper."""
    weights = sum(each.numel() for each in model.parameters()) - model.places.weight.numel()
    return rows * length * (6 * weights + 12 * LAYERS * WIDTH * length)
