"""Tensors that are easy to copy wrongly."""

import torch

TYPES = "uint8 int8 int16 int32 int64 uint16 uint64 float16 bfloat16 float32 float64 complex64 complex128 float8_e4m3fn"


def awkward_tensors(seed=0, device="cpu"):
    """Random bits, NaNs among them, in each type; and each kind of stride."""
    torch.manual_seed(seed)
    bits = {name: torch.randint(256, (5, 48), dtype=torch.uint8, device=device) for name in TYPES.split()}
    grid = torch.randn(4, 6, device=device)
    waves = torch.randn(3, dtype=torch.complex64, device=device)
    return {name: tensor.view(getattr(torch, name)) for name, tensor in bits.items()} | {
        "bool": grid > 0,
        "transposed": grid.t(),
        "every other": grid[:, ::2],
        "left half": grid[:, :3],
        "first row": grid[0],
        "third row": grid[2],
        "expanded": grid[0].expand(4, 6),
        "reinterpreted": grid.view(torch.int32),
        "scalar": grid[1, 1],
        "empty": torch.empty(0, 3, device=device),
        "complex": waves,
        "conjugate": waves.conj(),
        "negative": waves.conj().imag,
        "large": torch.randn(70_001, device=device),
        "parameter": torch.nn.Parameter(torch.randn(2, device=device)),
        "channels last": torch.randn(2, 3, 4, 5, device=device).contiguous(memory_format=torch.channels_last),
    }


def same_bits(a, b):
    def bits(tensor):
        flat = tensor.detach().resolve_conj().resolve_neg().cpu().flatten()
        return torch.empty(flat.numel(), dtype=flat.dtype).copy_(flat).view(torch.uint8)

    return a.dtype == b.dtype and a.shape == b.shape and torch.equal(bits(a), bits(b))
