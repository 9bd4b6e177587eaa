"""Tensors as values, and the fence on a simulated accelerator. test_gpu.py has the same on a real one."""

import sys
import types

import pytest
import steptare
import torch


@pytest.mark.parametrize("three", [torch.tensor(3), torch.tensor([[3.0]], requires_grad=True), torch.tensor(3).half()])
@pytest.mark.filterwarnings("error")
def test_a_tensor_of_one_element_is_a_number(run, three):
    with run.phase("train"):
        run.add(samples=three)
        run.record("loss", three)
    assert (run.finish()["train_samples"], run.snapshot().prefixes["train"].scalars) == (3, {"loss": 3})


@pytest.mark.parametrize("bad", [torch.ones(2), torch.ones(0), torch.tensor(1j), torch.ones(1, device="meta")])
def test_any_other_tensor_is_dropped_and_counted(run, bad):
    with run.phase("train"):
        run.add(samples=bad)
        run.record("loss", bad)
    assert run.snapshot().errors == {"bad_work": 1, "bad_scalar": 1}


class Simulated:
    """As much of torch as the fence uses, over a queue that runs on the manual clock. Device 1 is this rank's."""

    __spec__ = None

    def __init__(self, clock):
        self.clock, self.free_at, self.memory, self.capturing, self.syncs = clock, 0, 0, False, []
        self.accelerator = types.SimpleNamespace(
            current_accelerator=lambda: types.SimpleNamespace(type="cuda"),
            current_device_index=lambda: 1,
            device_count=lambda: 2,
            current_stream=lambda device: None,
            synchronize=self.synchronize,
        )
        self.cuda = types.SimpleNamespace(
            is_initialized=lambda: True,
            memory_reserved=lambda index: self.memory * index,
            is_current_stream_capturing=lambda: self.capturing,
        )
        self.device = lambda kind, index: None
        simulated = self

        class Event:
            def __init__(self, device, enable_timing=False):
                pass

            def record(self, stream):
                assert not simulated.capturing
                self.at = max(simulated.free_at, clock.now())

            def query(self):
                assert not simulated.capturing
                return self.at <= clock.now()

            def synchronize(self):
                simulated.synchronize(1)

            def elapsed_time(self, later):
                return (later.at - self.at) * 1000

        class Tensor:
            is_cpu, device = False, types.SimpleNamespace(type="cuda")
            numel, is_complex, detach = lambda self: 1, lambda self: False, lambda self: self

            def __init__(self, value):
                self.value = value

            def to(self, device, non_blocking):
                ready = simulated.free_at
                return types.SimpleNamespace(item=lambda: self.value if clock.now() >= ready else -1)

        self.Event, self.Tensor = Event, Tensor

    def launch(self, seconds):
        self.memory = 1
        self.free_at = max(self.free_at, self.clock.now()) + seconds

    def synchronize(self, index):
        assert not self.capturing
        self.syncs.append(index)
        self.clock.advance(max(0, self.free_at - self.clock.now()))


@pytest.fixture
def device(clock, run, monkeypatch):
    """It appears only after the run has begun."""
    monkeypatch.setitem(sys.modules, "torch", simulated := Simulated(clock))
    return simulated


def test_an_accelerator_that_holds_no_memory_is_left_alone(run, device):
    list(run.loop("train", range(3)))
    assert device.syncs == [] and "train_device_busy_time" not in run.finish()


def test_queued_work_is_waited_for_once_at_the_end_of_the_phase(run, device):
    for _ in run.loop("train", range(10)):
        device.launch(1)
        run.add(samples=device.Tensor(8))
        run.record("loss", device.Tensor(0.5))
        assert device.syncs == []
    assert (device.syncs, run.summary()["train_samples_per_second"]) == ([1], 8)
    assert (run.snapshot().prefixes["train"].scalars, run.snapshot().errors) == ({"loss": 0.5}, {})


def test_data_wait_that_overlaps_the_device_is_not_idle_time(run, device, clock):
    def loader():
        for _ in range(5):
            clock.advance(3)
            yield

    device.launch(0)
    for _ in run.loop("train", loader()):
        device.launch(4)
    summary = run.summary()
    assert (summary["train_data_wait_time"], summary["train_device_busy_time"]) == (15, 20)
    assert summary["train_device_idle_time"] == 0


def test_queued_work_is_not_taken_off_with_a_compile(run, device, clock):
    for _ in run.loop("train", [0]):
        device.launch(2)
        with run.compiling():
            clock.advance(6)
    assert (run.summary()["train_runtime"], run.summary()["train_jit_compilation_time"]) == (2, 6)


def test_nothing_touches_the_device_during_a_capture(run, device):
    for _ in run.loop("train", [0]):
        device.launch(1)
        run.add(samples=device.Tensor(8))
        device.capturing = True
        for _ in run.loop("capture", range(2)):
            run.record("loss", device.Tensor(1))
        device.capturing = False
    assert (run.summary()["train_samples"], run.snapshot().errors) == (8, {"bad_scalar": 2})


@pytest.mark.parametrize("fence", [None, False])
def test_the_fence_can_be_switched_off(clock, device, fence):
    with steptare.Run(clock=clock, fence=fence, watch=[]) as run:
        for _ in run.loop("train", range(2)):
            device.launch(1)
    assert (device.syncs, run.summary()["train_runtime"]) == ([], 0)


def test_a_function_is_called_at_the_edges_and_never_per_step(clock):
    with steptare.Run(clock=clock, fence=lambda: clock.advance(1), watch=[]) as run:
        list(run.loop("train", range(100)))
        assert (run.summary()["none_runtime"], run.summary()["train_runtime"]) == (1, 1)


def test_a_fence_that_fails_is_counted_and_an_exception_still_passes_through():
    calls = []
    with steptare.Run(fence=lambda: 1 / (2 - len(calls.append(1) or calls)), watch=[]) as run, pytest.raises(KeyError):
        for _ in run.loop("train", range(3)):
            raise KeyError
    assert (len(calls), run.snapshot().errors) == (2, {"device": 1})


def test_a_tensor_on_the_cpu_is_read_right_whatever_its_type_and_place(run):
    kinds = [torch.int8, torch.int32, torch.int64, torch.bfloat16, torch.float32, torch.float64, torch.bool]
    tensors = [torch.tensor([-3, -2, -1]).to(kind)[at] for kind in kinds for at in range(3)]
    tensors += [torch.tensor(1 + 2j).conj().imag, torch.nn.Parameter(torch.full((1, 1), 0.5)), torch.tensor(2**40)]
    for tensor in tensors * 2:
        run.record("value", tensor)
        assert run.snapshot().prefixes["none"].scalars["value"] == tensor.item(), tensor
    for bad in (torch.ones(2), torch.ones(0), torch.tensor(1j), torch.ones(1, device="meta")):
        run.record("value", bad)
    assert run.snapshot().errors == {"bad_scalar": 4}
