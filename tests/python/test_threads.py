"""A run that passes between threads, and what a fork or an exit leaves of a checkpointer."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import steptare
import torch
from late_values import Array


def elsewhere(call, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call, *arguments).result(60)


@pytest.fixture
def pools():
    """Threads that stay alive, so that none takes the run only because the one before has ended."""
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        yield [first, second] * 3


def figures(run):
    summary = run.finish()
    return summary["train_steps"], summary["train_samples"], summary["train_runtime"], run.snapshot().errors


def test_each_epoch_may_have_another_thread_inside_the_main_threads_phase(run, clock, pools):
    def epoch():
        for _ in run.loop("train", range(5)):
            clock.advance(1)
            run.add(samples=2)

    run.set_global_step(100)
    with run.phase("train"):
        for pool in pools:
            pool.submit(epoch).result()
            with run.time("checkpoint"):
                clock.advance(9)
    assert figures(run) == (30, 60, 30, {})
    assert (run.snapshot().global_step, run.summary()["train_checkpoint_time"]) == (130, 54)


def test_each_step_may_have_another_thread(run, clock, pools):
    def step():
        with run.step():
            clock.advance(1)
            run.add(samples=Array(9))

    with run.phase("train"):
        for pool in pools:
            pool.submit(step).result()
    assert figures(run) == (6, 6, 6, {})


def test_the_run_goes_with_its_iterator(run, clock, pools):
    batches = iter(run.loop("train", range(5)))

    def step():
        if next(batches, None) is not None:
            clock.advance(1)
            run.add(samples=2)

    for pool in pools:
        pool.submit(step).result()
    assert figures(run) == (5, 10, 5, {})


def test_a_loop_may_leave_its_fetches_to_a_pool(run, clock):
    async def train():
        batches = iter(run.loop("train", range(5)))
        while await asyncio.to_thread(next, batches, None) is not None:
            clock.advance(1)
            run.add(samples=2)

    asyncio.run(train())
    assert figures(run) == (5, 10, 5, {})


def test_a_second_thread_in_mid_step_is_ignored_and_counted_but_its_loop_runs(run):
    for _ in run.loop("train", [0]):
        assert elsewhere(lambda: (run.add(samples=1), list(run.loop("eval", "ab")))[1]) == ["a", "b"]
    assert figures(run) == (1, 0, 0, {"second_thread": 2})


def test_a_scope_that_overlaps_another_threads_loop_does_not_end_it(run, clock, pools):
    saving = pools[0].submit(run.time, "checkpoint").result()
    for step in run.loop("train", range(4)):
        clock.advance(1)
        run.add(samples=1)
        if step == 1:
            pools[0].submit(saving.close).result()
    clock.advance(7)
    assert figures(run) == (4, 4, 4, {"second_thread": 1})
    assert run.summary()["none_runtime"] == 7


def test_another_thread_that_finishes_in_mid_step_fences_and_books_the_late_values():
    fences = []
    run = steptare.Run(watch=[], fence=lambda: fences.append(threading.get_ident()))
    for step in run.loop("train", range(20)):
        run.add(samples=Array(10**6))
        if step == 9:
            assert elsewhere(run.finish)["train_samples"] == 10
    assert fences[-1] != threading.get_ident() and run.snapshot().errors == {}


def test_a_compile_holds_up_the_thread_that_has_the_run_now(run, clock, pools):
    def compile(seconds):
        span = run.compiles.begin("mine")
        clock.advance(seconds)
        span.end()

    def epoch():
        for _ in run.loop("train", [0]):
            compile(1)
            elsewhere(compile, 2)

    compile(4)
    pools[0].submit(epoch).result()
    compile(8)
    summary = run.finish()
    assert (summary["train_jit_compilation_time"], summary["none_jit_compilation_time"]) == (1, 12)
    assert run.snapshot().background_compile == 2


def test_a_child_forked_during_a_write_waits_for_nothing_and_saves_by_itself(script, tmp_path):
    script(
        """
        import os, signal, sys, threading, torch, steptare
        from steptare.state import Checkpointer

        go, replace, state = threading.Event(), steptare._core.replace_file, {"w": torch.ones(2_000_000)}
        steptare._core.replace_file = lambda *arguments: go.wait() and replace(*arguments)
        with Checkpointer() as checkpointer:
            checkpointer.save(state, "parent.pt")
            if (child := os.fork()) == 0:
                signal.alarm(60)
                steptare._core.replace_file = replace
                assert not checkpointer.writing
                checkpointer.save(state, "child.pt")
                sys.exit(0)
            assert os.waitpid(child, 0)[1] == 0 and checkpointer.writing
            go.set()
        """
    )
    assert [torch.load(tmp_path / name)["w"].sum() for name in ("parent.pt", "child.pt")] == [2_000_000] * 2


def test_a_save_lands_from_a_process_of_multiprocessing_a_late_thread_and_an_exit_handler(script, tmp_path):
    script(
        """
        import atexit, multiprocessing, threading, torch
        from steptare.state import Checkpointer

        state = {"w": torch.ones(2_000_000)}
        worker = multiprocessing.get_context("fork").Process(target=lambda: Checkpointer().save(state, "worker.pt"))
        worker.start()
        worker.join()
        threading.Thread(target=lambda: (threading.main_thread().join(), Checkpointer().save(state, "late.pt"))).start()
        atexit.register(Checkpointer().save, state, "exit.pt")
        """
    )
    assert sorted(file.name for file in tmp_path.glob("*.pt*")) == ["exit.pt", "late.pt", "worker.pt"]
