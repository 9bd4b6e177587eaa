"""Checks, with torch.load alone, the file that state_test.cc has written."""

import sys

import torch

state = torch.load(sys.argv[1], weights_only=True)
assert list(state) == ["model", "step", "loss", "best", "name", "shard", "eight", "empty"]
assert (state["step"], state["loss"], state["best"], state["name"]) == (1 << 40, 0.1, True, "naïve")
model = state["model"]
assert torch.equal(model["weight"], torch.arange(6.0).view(2, 3))
assert torch.equal(model["tied"], model["weight"].t())
assert model["tied"].data_ptr() == model["weight"].data_ptr()
assert model["half"].dtype == torch.bfloat16 and model["half"].tolist() == [0, 1, 2]
shard = state["shard"]
assert shard.pop("steptare_shard").tolist() == [0, 1]
assert shard == {"offsets": (3,), "global_shape": (5,), "replica": 0}
assert state["eight"]["steptare_bits"].view(getattr(torch, state["eight"]["dtype"])).tolist() == [0, 1, 2]
assert state["empty"].shape == (0, 3)
