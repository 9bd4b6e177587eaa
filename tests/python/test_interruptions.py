"""Signal handlers and second threads, at seeded points of every public call.

The points are those at which the interpreter runs handlers and lets other threads in: the start of a function and the
return from a native one.
"""

import contextlib
import functools
import gc
import os
import random
import signal
import sys
import threading

import pytest
import steptare
import torch
from late_values import Array
from steptare._devices import device
from steptare._hooks import faults
from steptare.state import Checkpointer, load

POINTS = int(os.environ.get("STEPTARE_TEST_POINTS", 120))
EVENTS = sys.monitoring.events


class Preempted(Exception): ...


class Device:
    def __init__(self):
        self.marked = set()

    def in_use(self):
        return True

    fence = in_use

    def mark(self, slot):
        self.marked.add(slot)
        return True

    def reached(self, slot):
        return slot in self.marked or 1 / 0

    def between(self, first, second):
        return 1.0


@pytest.fixture(autouse=True, scope="module")
def without_others_garbage():
    """Python swallows an exception that lands in a finaliser, so none of another library's may be due."""
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(autouse=True)
def on_a_device(monkeypatch):
    monkeypatch.setattr(device, "TorchDevice", Device)
    monkeypatch.setattr(sys, "unraisablehook", lambda lost: unraisable.append(lost.exc_value))
    unraisable, before = [], signal.getsignal(signal.SIGUSR1)
    yield
    signal.signal(signal.SIGUSR1, before)
    assert unraisable == []


def interrupt(program, point, intruder):
    """Runs `program`, and `intruder` at its point of that number. Returns the number of points that were passed."""
    passed, thread = 0, threading.get_ident()

    def on_point(code, *_):
        nonlocal passed
        if threading.get_ident() == thread and code is not interrupt.__code__:
            passed += 1
            if passed == point:
                sys.monitoring.set_events(4, 0)
                intruder()

    sys.monitoring.use_tool_id(4, "interruptions")
    try:
        for event in (EVENTS.PY_START, EVENTS.C_RETURN):
            sys.monitoring.register_callback(4, event, on_point)
        sys.monitoring.set_events(4, EVENTS.PY_START | EVENTS.CALL)
        program()
        os.sched_yield()  # What a finaliser has passed on is raised at the next point.
    finally:
        sys.monitoring.set_events(4, 0)
        sys.monitoring.free_tool_id(4)
    return passed


def in_a_handler(action):
    signal.signal(signal.SIGUSR1, lambda *_: action())
    signal.raise_signal(signal.SIGUSR1)


def in_a_thread(action):
    done = []
    thread = threading.Thread(target=lambda: done.append(action()), daemon=True)
    thread.start()
    thread.join(60)
    assert done, "the second thread hangs or has failed"


def some_points(make, seed):
    make().train()  # Whatever is done only once is left out.
    count = interrupt(make().train, 0, None)
    return random.Random(str(seed)).sample(range(1, count + 1), min(POINTS, count))


class Job:
    """Makes every public call of a run, its loops and its scopes, and counts the samples that it has handed over."""

    def __init__(self):
        self.clock = steptare.ManualClock()
        self.run = steptare.Run(clock=self.clock, watch=[])
        self.loop = self.run.loop("train", range(3))
        self.driven = self.scope = self.batches = None
        self.least = self.most = 0
        self.ending = False

    def add(self, amount):
        self.most += 1
        self.run.add(samples=amount)
        self.least += not self.ending
        self.clock.advance(1)

    def train(self):
        run = self.run
        run.set_global_step(5)
        run.set_total_steps(50)
        with run.phase("train"), self.loop:
            for step in self.loop:
                self.add(Array(step))
                run.record("loss", Array(2))
                with run.compiling(), run.time("checkpoint") as self.scope:
                    self.add(torch.ones(1, dtype=torch.float16))
            for _ in run.loop("eval", [0, 1]):
                self.add(Array(9))
                break
            with run.step() as self.scope:
                self.add(Array(9))
            self.batches = iter(self.loop)
            next(self.batches, None)
            self.add(1)
        with run.open_loop("predict") as self.driven:
            self.driven.begin_fetching()
            self.driven.begin_body()
            self.add(Array(9))
            self.driven.end_body()
        with run.phase("eval") as self.scope:
            self.add(Array(9))
            run.summary(since=run.snapshot())
            run.metrics_text()
            run.finish()
        steptare.Run(watch=["torch_compile"])  # Dropped at once.

    def close(self):
        for each in (self.scope, self.driven, self.loop):
            if each is not None:
                each.close()

    def finish(self):
        self.ending = True
        self.run.finish()
        assert self.run.snapshot().finished

    def save(self):
        with self.run.time("checkpoint"):
            self.clock.advance(1)

    def evaluate(self):
        self.ending, ending = self.run.snapshot().finished, self.ending
        for _ in self.run.loop("eval", range(2)):
            self.add(Array(1))
        self.ending = ending

    def fetch(self):
        list(self.batches or ())

    def check(self, *losses):
        self.run.finish()
        end = self.run.snapshot()
        assert sum(sum(each.time.values()) for each in end.prefixes.values()) == end.wall
        losses += ("second_thread",)
        assert end.errors.keys() <= {"scope_order", "work_outside_phase", *losses}
        samples = sum(each.work["samples"] for each in end.prefixes.values())
        assert self.least - sum(end.errors.get(kind, 0) for kind in losses) <= samples <= self.most


@pytest.mark.parametrize("way", [in_a_handler, in_a_thread])
@pytest.mark.parametrize("action", [Job.close, Job.finish, Job.save, Job.evaluate, Job.fetch])
def test_a_run_may_be_called_at_any_point_and_loses_nothing_uncounted(way, action):
    for point in some_points(Job, (way.__name__, action.__name__)):
        job = Job()
        print("point", point)
        interrupt(job.train, point, functools.partial(way, functools.partial(action, job)))
        job.check()


def throw(error):
    raise error


def expect_to_arrive(program, point, error):
    try:
        passed = interrupt(program, point, functools.partial(in_a_handler, functools.partial(throw, error)))
    except BaseException as caught:
        assert caught is error
    else:
        assert passed < point, "the exception was swallowed"  # The number of points varies a little.


@pytest.mark.parametrize("kind", [Preempted, RuntimeError, TypeError, AttributeError, TimeoutError, KeyboardInterrupt])
def test_a_handlers_exception_at_any_point_reaches_the_program(kind):
    for point in some_points(Job, kind.__name__):
        job = Job()
        print("point", point)
        expect_to_arrive(job.train, point, kind())
        # A finish() that is interrupted waits for no more values.
        job.check(*["device"] * job.run.snapshot().finished)


def test_a_handlers_attribute_error_passes_at_each_point_of_wrapping_a_function():
    def wrap():
        assert faults.wraps(throw)(lambda: None).__name__ == "throw"

    for point in range(1, interrupt(wrap, 0, None) + 1):
        expect_to_arrive(wrap, point, AttributeError())


class Saver:
    def __init__(self, folder):
        self.folder = folder
        self.run = steptare.Run(watch=[])
        self.checkpointer = Checkpointer(self.run)
        for file in folder.iterdir():
            file.unlink()

    def save(self, name, number, checkpointer=None):
        (checkpointer or self.checkpointer).save({"w": torch.full((50,), number), "n": number}, self.folder / name)

    def saved(self, name):
        state = load(self.folder / name)
        assert state["w"].eq(state["n"]).all()
        return state["n"]

    def train(self):
        with self.checkpointer:
            self.save("first", 1)
            self.save("last", 2)
            self.checkpointer.wait()

    def preempt(self):
        self.save("preempted", 3)
        self.checkpointer.wait()
        assert self.saved("preempted") == 3

    def overwrite(self):
        self.save("last", 2)
        self.checkpointer.wait()
        assert self.saved("last") == 2

    def overwrite_anew(self):
        with Checkpointer() as own:
            self.save("last", 2, own)

    def close(self):
        self.checkpointer.close()
        self.run.finish()


@pytest.mark.parametrize("way", [in_a_handler, in_a_thread])
@pytest.mark.parametrize("action", [Saver.preempt, Saver.overwrite, Saver.overwrite_anew, Saver.close])
def test_a_save_at_any_point_of_another_lands_and_so_does_that(tmp_path, way, action):
    for point in some_points(lambda: Saver(tmp_path), (way.__name__, action.__name__))[: POINTS // 3]:
        saver = Saver(tmp_path)
        print("point", point)
        interrupt(saver.train, point, functools.partial(way, functools.partial(action, saver)))
        assert (saver.saved("first"), saver.saved("last"), saver.checkpointer.writing) == (1, 2, False)


@pytest.mark.parametrize("kind", [Preempted, RuntimeError, IndexError])
def test_after_a_handlers_exception_at_any_point_a_checkpointer_still_saves(tmp_path, kind):
    for point in some_points(lambda: Saver(tmp_path), kind.__name__):
        saver = Saver(tmp_path)
        print("point", point)
        expect_to_arrive(saver.train, point, kind())
        assert torch.is_grad_enabled()
        saver.preempt()


def test_a_handlers_exception_is_not_taken_for_a_damaged_checkpoint(tmp_path):
    saver = Saver(tmp_path)
    saver.train()
    signal.signal(signal.SIGUSR1, lambda *_: throw(TimeoutError()))

    class Path:
        def __fspath__(self):
            signal.raise_signal(signal.SIGUSR1)

    with pytest.raises(TimeoutError):
        load(Path())


def forgetful(number, frame):
    del number, frame
    raise RuntimeError


def one_shot(number, frame):
    signal.signal(number, signal.SIG_IGN)
    raise RuntimeError


@pytest.mark.parametrize("handler", [forgetful, one_shot, functools.partial(forgetful)])
def test_a_handler_is_known_however_it_is_written_and_the_device_is_kept(handler):
    fences = []

    def fence():
        if not fences.append(1) and len(fences) == 1:
            signal.raise_signal(signal.SIGUSR1)

    signal.signal(signal.SIGUSR1, handler)
    with steptare.Run(fence=fence, watch=[]) as run, pytest.raises(RuntimeError):
        run.phase("train")
    assert (len(fences), run.snapshot().errors) == (3, {})


@pytest.mark.parametrize("way", [lambda action: action(), in_a_thread])
def test_an_exception_of_the_programs_own_class_passes_through_on_its_own_thread(run, way):
    class Amount:
        def __float__(self):
            raise Preempted

    def record():
        with run.phase("train"):
            for call in (lambda: run.add(samples=Amount()), lambda: run.record("loss", Amount())):
                with pytest.raises(Preempted):
                    call()

    way(record)
    assert (run.snapshot().prefixes["train"].scalars, run.snapshot().errors) == ({}, {})


def test_real_signals_on_a_timer_lose_neither_an_exception_nor_a_sample():
    delays = random.Random(1)
    gc.collect()
    signal.signal(signal.SIGALRM, lambda *_: throw(RuntimeError("pre-empted")))
    for _ in range(200):
        job = Job()
        with contextlib.suppress(RuntimeError):
            signal.setitimer(signal.ITIMER_REAL, delays.uniform(1e-5, 1e-3))
            for step in job.run.loop("train", range(10**7)):
                job.add(Array(step % 3))
            pytest.fail("the exception was swallowed")
        job.check()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
