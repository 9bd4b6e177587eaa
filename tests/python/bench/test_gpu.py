import pytest
import torch
from torch.utils.benchmark import Timer

pytestmark = pytest.mark.skipif(not torch.accelerator.is_available(), reason="needs an accelerator")

WIDTH = 8192
WEIGHT_BYTES = 4 * WIDTH * WIDTH


def test_steps_are_timed_on_the_device_which_holds_one_copy(bench, factory):
    model = factory(f"def make(): return nn.Linear({WIDTH}, {WIDTH}), torch.randn(1024, {WIDTH})")
    status, cases, progress = bench(model, "--device=auto", "--mode=eager", "--seconds=1")
    assert status == 0, progress
    case = cases["eager-inference-w1"]
    device = torch.accelerator.current_accelerator()
    assert case["device"] == device.type
    assert WEIGHT_BYTES < case["peak_memory"][0]["device_bytes"] < 2 * WEIGHT_BYTES
    names = {"module": torch.nn.Linear(WIDTH, WIDTH, device=device), "x": torch.randn(1024, WIDTH, device=device)}
    with torch.no_grad():
        theirs = Timer("module(x)", globals=names).blocked_autorange(min_run_time=1).median
    print(f"ours {case['steady_step_seconds']['median']}, torch.utils.benchmark {theirs}")
    # Timing the queueing alone would be a hundred times off.
    assert 0.5 < case["steady_step_seconds"]["median"] / theirs < 2
    assert 0.5 < case["samples_per_second"] / (1024 / theirs) < 2


def test_compiled_modes_run_from_meta(bench, factory):
    model = factory("def make(): return nn.Linear(64, 64, device='meta'), torch.randn(8, 64)")
    status, cases, progress = bench(
        model, "--device=auto", "--mode=torchscript,compile", "--task=training", "--backend=aot_eager"
    )
    assert status == 0, progress
    assert all(case["cold_compile_seconds"] > 0 and case["recompiles"] == [] for case in cases.values())


def test_a_module_already_on_the_device_is_refused(bench, factory):
    model = factory("def make(): return nn.Linear(4, 4).to(torch.accelerator.current_accelerator()), torch.ones(4)")
    status, _, error = bench(model, "--device=auto")
    assert status == 2 and "never holds two copies" in error
