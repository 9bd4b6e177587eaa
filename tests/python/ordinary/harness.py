"""What the programs share. With IN_A_RUN set, each is watched by a run of its own making."""

import os
import random
import sys

_run = None
if os.environ.get("IN_A_RUN"):
    import steptare

    _run = steptare.Run()


def loop(batches):
    return _run.loop("train", batches) if _run else batches


def show(model, *more):
    """Its weights, and the state of each source of random numbers."""
    torch, numpy = sys.modules["torch"], sys.modules["numpy"]
    print([each.tolist() for each in model.parameters()], *more)
    print(torch.rand(1).item(), random.random(), numpy.random.rand())


random.seed(0)
