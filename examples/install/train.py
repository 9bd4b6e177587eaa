"""Fits a line by gradient descent, with no torch. Try it with STEPTARE_SERVE=19464."""

import random

import steptare

batches = [[random.random() for _ in range(32)] for _ in range(100)]
slope = 0.0

with steptare.Run("line") as run:
    for batch in run.loop("train", batches):
        slope -= sum((slope * x - 3 * x) * x for x in batch) / len(batch)
        run.add(samples=len(batch))
    run.record("slope", slope)

    if run.address:
        input(f"http://{run.address}/metrics; Enter ends the run\n")
print(run.summary())
