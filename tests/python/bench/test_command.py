import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
import steptare
import torch
from steptare.bench import _models, _rank

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


def test_a_factory_runs_in_every_mode_and_its_logs_compare(bench, program, tmp_path):
    status, cases, progress = bench(
        "examples/bench/models.py:dense", "--task=training", "--backend=aot_eager", f"--log-dir={tmp_path}"
    )
    assert status == 0, progress
    assert list(cases) == ["eager-training-w1", "torchscript-training-w1", "compile-training-w1"]
    assert "[3/3] compile-training-w1: cold compile" in progress
    eager, *compiled = cases.values()
    assert (eager["cold_compile_seconds"], eager["cold_payback_steps"]) == (0, None)
    for case in compiled:
        assert case["cold_compile_seconds"] > 0 and case["warm_compile_seconds"] > 0
        assert case["cold_payback_steps"] == "never" or case["cold_payback_steps"] > 0
    for case in cases.values():
        steady = case["steady_step_seconds"]
        low, high = steady["median_interval"]
        assert 0 < steady["min"] <= low <= steady["median"] <= high <= steady["max"]
        assert (case["batch_size"], case["timed_steps"], steady["count"]) == (32, 10, 10)
        assert case["recompiles"] == case["warnings"] == []
        logged = json.loads(program("cli/steptare", "report", case["log_dir"], "--json").stdout)
        assert logged["train_samples"] == 320
        assert logged["train_samples_per_second"] == pytest.approx(case["samples_per_second"])
    compare = ["cli/steptare", "compare", eager["log_dir"], compiled[1]["log_dir"], "--fail-below"]
    assert program(*compare, 0.0001).returncode == 0
    assert program(*compare, 10000).returncode == 1


def test_a_module_is_scripted_with_the_warnings_module_of_python_3_10(warnings_of_python_3_10):
    model = _models.Model(torch.nn.ReLU(), (torch.ones(1),), {}, 1)
    with steptare.Run("scripting", watch=[]) as run:
        assert isinstance(_rank.to_torchscript(model, run, []), torch.jit.ScriptModule)


def test_a_recompile_while_timing_is_named_and_is_no_steady_step(bench, factory):
    model = factory("""
        class Drifting(nn.Module):
            calls = 0
            double = staticmethod(torch.compile(lambda x: x * 2, backend="eager", dynamic=False))

            def forward(self, x):
                self.calls += 1
                return self.double(x[:2] if self.calls >= 10 else x)

        def make():
            return Drifting(), torch.ones(4)
    """)
    status, cases, progress = bench(model, "--mode=eager", "--task=inference")
    assert status == 0, progress
    case = cases["eager-inference-w1"]
    # Warm-up is the call that compiles and five more.
    [recompile] = case["recompiles"]
    assert recompile["step"] == 4 and recompile["reason"] == "x changed in dimension 0 from 4 to 2"
    assert (case["timed_steps"], case["steady_step_seconds"]["count"]) == (10, 9)


def test_a_failing_case_is_reported_and_the_rest_still_run(bench, factory):
    model = factory("""
        class Sleeper(nn.Module):
            def forward(self, x):
                print("noise that must not reach the JSON")
                assert not self.training and not torch.is_grad_enabled()
                torch.ones(2**25)
                time.sleep(0.01)

        def make(batch_size):
            if batch_size == 1:
                raise MemoryError("too large")
            torch.ones(2**28)
            return Sleeper(), torch.ones(batch_size)
    """)
    status, cases, progress = bench(model, "--mode=eager", "--task=inference", "--batch-size=1,2")
    assert status == 1
    failed, ran = cases.values()
    assert failed["error"] == "MemoryError: too large" and "in make" in progress
    assert ran["steady_step_seconds"]["min"] >= 0.01 and ran["samples_per_second"] <= 200
    # The 128 MiB of each step count, and the 1 GiB that the factory let go of does not.
    assert 2**27 < ran["peak_memory"][0]["host_bytes"] < 2**30


def test_a_torchscript_file_prints_a_table_through_the_command(program, tmp_path):
    path = tmp_path / "lookup.pt"
    torch.jit.script(torch.nn.Embedding(10, 4)).save(path)
    done = program(
        "cli/steptare", "bench", path, "--input", "Bx3:int64:0..10", "--task", "inference", "--seconds", "0", "--quiet"
    )
    assert (done.returncode, done.stderr) == (0, "")
    steps, compiles = ([line.split() for line in block.splitlines()[1:]] for block in done.stdout.split("\n\n")[1:])
    assert [row[:3] for row in steps] == [["eager-inference-w1", "8", "20"], ["torchscript-inference-w1", "8", "20"]]
    assert [row[0] for row in compiles] == ["torchscript-inference-w1"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_rank_and_no_cache_behind(factory, tmp_path, number):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    model = factory("time.sleep(1000)")
    command = subprocess.Popen(
        [sys.executable, "-m", "steptare", "bench", model, "--quiet"],
        env={**os.environ, "TMPDIR": str(scratch)},
    )
    try:
        while not (ranks := psutil.Process(command.pid).children()):
            assert command.poll() is None
            time.sleep(0.01)
        assert list(scratch.iterdir())
        command.send_signal(number)
        assert command.wait(60) == 128 + number
    finally:
        command.kill()
    assert not ranks[0].is_running() and not list(scratch.iterdir())
