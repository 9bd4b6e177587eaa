"""Inference that a program asks for, and where a process's trainings are told apart."""

import json
import re
import subprocess

import pytest
import steptare

LOOP = """
import copy, torch
def steps(model, optimizer, count):
    for x in torch.ones(count, 8, 4):
        model(x).sum().backward()
        optimizer.step()
def sgd(model):
    return torch.optim.SGD(model.parameters(), 0)
def new():
    return torch.nn.Linear(4, 1)
"""


def test_a_run_infers_only_if_asked_with_an_optimiser_that_is_older(script):
    source = """
model = new()
optimizer = sgd(model)
import steptare
for infer in (True, False, True):
    with steptare.Run(infer=infer) as run:
        steps(model, optimizer, 5)
    steps(model, optimizer, 2)
    print([run.summary().get(key) for key in ("train_steps", "train_samples", "train_steps_doubt")])
"""
    done = script(LOOP + source)
    assert (done.stdout, done.stderr) == ("[5, 40, None]\n[None, None, None]\n[5, 40, None]\n", "")


def test_a_run_that_another_replaces_in_the_middle_of_a_step_still_ends_well(script):
    source = """
import steptare
first, model = steptare.Run(infer=True), new()
optimizer = sgd(model)
steps(model, optimizer, 20)
model(torch.ones(8, 4))
with steptare.Run(infer=True) as second:
    reused = [b"x" * size for size in range(512, 8192, 8)]  # Takes the memory that followed the first run.
    steps(model, optimizer, 3)
print([(run.finish()["train_steps"], run.summary()["train_samples"]) for run in (first, second)])
"""
    done = script(LOOP + source)
    assert (done.stdout, done.stderr) == ("[(20, 160), (3, 24)]\n", "")


def test_only_another_training_is_another_run(tmp_path):
    source = """
def stage(model, count):
    steps(model, sgd(model), count)
def two_stages():
    model = new()
    stage(model, 3)
    stage(model, 4)
def with_a_probe():
    model = new()
    optimizer = sgd(model)
    for _ in range(2):
        steps(model, optimizer, 4)
        stage(new(), 1)
two_stages()
with_a_probe()
for count in (2, 3):
    model = new()
    optimizer = sgd(model)
    steps(model, optimizer, count)
"""
    (tmp_path / "job.py").write_text(LOOP + source)
    done = subprocess.run(
        ["steptare", "run", "--json=last.json", "job.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert re.findall(r"global step (\d+)", done.stderr) == ["7", "10", "2", "3"]
    assert json.loads((tmp_path / "last.json").read_text())["train_steps"] == 3


def test_the_cost_to_the_end_is_that_of_the_time_left(clock):
    with steptare.Run(clock=clock, watch=[], price_per_hour=6, total_steps=30) as run:
        for _ in run.loop("train", range(10)):
            clock.advance(60)
        assert (run.summary()["cost"], run.summary()["cost_left"]) == pytest.approx((1, 2))
    assert "cost_left" not in run.summary()
    with pytest.raises(ValueError, match="price_per_hour is '-1'"):
        steptare.Run(price_per_hour=-1)
