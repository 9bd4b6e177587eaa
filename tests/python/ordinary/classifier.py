"""Dropout, shuffling, a schedule, evaluation and saves, under a debugger's and a profiler's eyes."""

import io
import sys

import numpy
import torch
from harness import loop, show

torch.manual_seed(0)
numpy.random.seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 3))
optimizer = torch.optim.AdamW(model.parameters())
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 3)
data = torch.utils.data.TensorDataset(torch.randn(20, 4), torch.arange(20) % 3)
saved, called = io.BytesIO(), []


def note(frame, event, _):
    called.append((event, frame.f_code.co_name))


for watch in (sys.settrace, sys.setprofile):
    model.train()
    for x, y in loop(torch.utils.data.DataLoader(data, 8, shuffle=True)):
        optimizer.zero_grad()
        watch(note)
        torch.nn.functional.cross_entropy(model(x), y).backward()
        watch(None)
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        print(model.eval()(data.tensors[0]).sum().item())
    torch.save({"model": model, "optimizer": optimizer.state_dict()}, saved)
show(model, len(saved.getvalue()), [name for event, name in called if event == "call"])
