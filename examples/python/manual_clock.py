"""The parts of a loop, used without an iterable, and the manual clock that makes their figures exact."""

import steptare

clock = steptare.ManualClock()
with steptare.Run("exact", clock=clock) as run, run.phase("train"):
    with run.compiling():
        clock.advance(6)
    for _ in range(4):
        with run.time("data_wait"):
            clock.advance(0.1)
        with run.step():
            clock.advance(0.4)
            run.add(samples=10)
assert run.summary()["train_samples_per_second"] == 20
assert run.summary()["train_gross_samples_per_second"] == 5
print(run.summary())
