"""The live world view over real torch.distributed stores. Most ranks here share the test's process."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time

import pytest
import steptare
import torch.distributed as dist
from servers import free_port, get, prometheus, running, wait_for

HOST_STORE = """
import socket, sys, torch.distributed as dist
listener = socket.create_server(("127.0.0.1", 0))
port = listener.getsockname()[1]
store = dist.TCPStore("127.0.0.1", port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach())
print(port, flush=True)
sys.stdin.read()
"""

# Trains until it is told to stop, and leaves the end of the run to the exit.
RANK = """
import select, sys, steptare
run = steptare.Run("job", merge_ranks=True, merge_interval=0.05, serve=0, watch=[])
print(run.address, flush=True)
for _ in run.loop("train", iter(lambda: bool(select.select([sys.stdin], [], [], 0.005)[0]), True)):
    run.add(samples=1)
"""


@pytest.fixture
def store():
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    return dist.TCPStore("127.0.0.1", port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach())


def python(script, **variables):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return running([sys.executable, "-c", script], env=os.environ | variables, text=True, **pipes)


def worker(rank, port):
    """With the variables that torchrun sets."""
    place = {"RANK": str(rank), "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    return python(RANK, TORCHELASTIC_USE_AGENT_STORE="True", **place)


def value(page, name, labels=""):
    found = re.search(rf"^steptare_{name}{{[^}}]*{re.escape(labels)}}} (\S+)$", page, re.MULTILINE)
    return float(found[1]) if found else None


def train(rank, merge_ranks, name):
    """100 steps of 32 samples at 0.1 s. Rank 0 compiles for 60 s, and rank 1 waits for it."""
    clock = steptare.ManualClock()
    with steptare.Run(name, rank=rank, world_size=2, clock=clock, merge_ranks=merge_ranks, watch=[]) as run:
        for step in run.loop("train", range(100)):
            if step == 0:
                with run.compiling() if rank == 0 else contextlib.nullcontext():
                    clock.advance(60)
            clock.advance(0.1)
            run.add(samples=32)
    return run


def test_the_job_does_640_samples_a_second_where_the_ranks_add_up_to_366(store):
    one, zero = train(1, store, "exact"), train(0, store, "exact")
    assert round(zero.summary()["train_samples_per_second"] + one.summary()["train_samples_per_second"]) == 366
    assert zero.world_summary()["train_samples_per_second"] == 640
    assert one.world_summary() is None
    job = zero.world_summary()
    assert [(rank.state, rank.lost["compile"]) for rank in job.ranks] == [("finished", 0), ("finished", 60)]
    assert (job.lagging_in_compile, job.lagging_in_data_wait, job.attempt) == (0, None, 1)
    assert "ranks: 2 of 2 reporting" in str(job)
    assert value(zero.metrics_text(), "world_rank_lost_seconds", 'lost_rank="1",cause="compile"') == 60
    wait_for(lambda: "steptare-store" not in [thread.name for thread in threading.enumerate()])


def test_a_second_run_of_the_same_name_does_not_read_the_reports_of_the_first(store):
    train(1, store, "twice"), train(0, store, "twice")
    with steptare.Run("twice", rank=0, world_size=2, merge_ranks=store, merge_interval=0.01) as zero:
        wait_for(lambda: value(zero.metrics_text(), "world_ranks", 'state="missing"') == 1)
        train(1, store, "twice")
    assert value(zero.metrics_text(), "world_ranks", 'state="finished"') == 2


def test_a_run_made_before_the_process_group_finds_its_store(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPTARE_MERGE_RANKS", "1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    with steptare.Run("early", rank=0, world_size=2, merge_interval=0.5) as zero:
        wait_for(zero.world_summary)
        dist.init_process_group("gloo", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
        try:
            train(1, None, "early")
            wait_for(lambda: value(zero.metrics_text(), "world_ranks", 'state="finished"') == 1)
        finally:
            dist.destroy_process_group()
    assert zero.world_summary()["train_samples"] == 3200


def test_a_job_with_no_store_is_told_so_and_goes_on(capfd):
    run = train(0, True, "no store")
    assert "call init_process_group" in capfd.readouterr().err
    assert value(run.metrics_text(), "world_ranks_reporting") == 1
    assert run.summary()["train_samples_per_second"] == 320


def test_something_that_is_no_store_is_refused():
    with pytest.raises(TypeError, match="merge_ranks"):
        steptare.Run("job", merge_ranks="127.0.0.1:29500")


def test_a_job_of_one_rank_needs_no_torch(script):
    source = """
        import sys, steptare
        with steptare.Run(merge_ranks=True, watch=[]) as run:
            for _ in run.loop("train", range(3)):
                run.add(samples=2)
        print(run.world_summary()["train_samples"], "torch" in sys.modules)
    """
    assert script(source).stdout == "6 False\n"


def test_eight_ranks_given_one_port_are_all_found_and_scraped_by_prometheus(store, tmp_path):
    base = free_port(8)
    targets = tmp_path / "targets" / "job.json"
    options = {"serve": base, "merge_ranks": store, "merge_interval": 0.1, "targets_file": targets}
    scrape = {"job_name": "ranks", "scrape_interval": "1s", "file_sd_configs": [{"files": [str(targets)]}]}
    with contextlib.ExitStack() as stack:
        runs = [stack.enter_context(steptare.Run("eight", rank=rank, world_size=8, **options)) for rank in range(8)]
        for run in runs:
            for _ in run.loop("train", range(10)):
                run.add(samples=4)
        wait_for(lambda: targets.read_text().count("127.0.0.1") == 8)
        with prometheus(tmp_path, {"scrape_configs": [scrape]}) as server:
            query = 'steptare_samples_total{prefix="train"}'
            found = wait_for(lambda: len(series := server.query(query)) == 8 and series)
            assert {(labels["rank"], labels["instance"], samples) for labels, samples in found} == {
                (str(rank), f"127.0.0.1:{base + rank}", 40) for rank in range(8)
            }
            wait_for(lambda: [n for _, n in server.query('steptare_world_samples_total{prefix="train"}')] == [320])
        page = runs[0].metrics_text()
    subprocess.run(["promtool", "check", "metrics"], input=page, text=True, check=True)


def page_of(process):
    address = process.stdout.readline().strip()
    return lambda: get(f"http://{address}/metrics")


def assert_trains_on_and_exits(process, page):
    steps = value(page(), "global_step") or 0
    wait_for(lambda: value(page(), "global_step") > steps + 20)
    start = time.monotonic()
    _, errors = process.communicate("stop\n", timeout=60)
    assert process.returncode == 0, errors
    assert time.monotonic() - start < 30
    return errors


def test_a_killed_rank_is_stated_and_harms_no_other(store):
    with worker(0, store.port) as zero, worker(1, store.port) as one:
        page = page_of(zero)
        wait_for(lambda: value(page(), "world_ranks_reporting") == 2)
        one.kill()
        wait_for(lambda: value(page(), "world_ranks", 'state="dead"') == 1)
        samples = value(page(), "world_samples_total", 'prefix="train"')
        wait_for(lambda: value(page(), "world_samples_total", 'prefix="train"') > samples)
        assert "no news from rank 1" in assert_trains_on_and_exits(zero, page)


def test_a_killed_store_harms_no_rank():
    with python(HOST_STORE) as host:
        port = int(host.stdout.readline())
        with worker(0, port) as zero, worker(1, port) as one:
            pages = page_of(zero), page_of(one)
            wait_for(lambda: value(pages[0](), "world_ranks_reporting") == 2)
            host.kill()
            wait_for(lambda: value(pages[1](), "errors_total", 'kind="merge"'))
            wait_for(lambda: value(pages[0](), "world_ranks_reporting") == 1)
            assert "merging ranks failed" in assert_trains_on_and_exits(one, pages[1])
            assert "merging ranks failed" in assert_trains_on_and_exits(zero, pages[0])


def test_a_frozen_store_harms_neither_a_rank_that_uses_it_nor_one_that_connects():
    with python(HOST_STORE) as host:
        port = int(host.stdout.readline())
        with worker(0, port) as zero:
            page = page_of(zero)
            wait_for(lambda: dist.TCPStore("127.0.0.1", port, wait_for_workers=False).check(["steptare/job/0/1"]))
            host.send_signal(signal.SIGSTOP)
            with worker(1, port) as one:
                assert "merging ranks" in assert_trains_on_and_exits(zero, page)
                assert "merging ranks" in assert_trains_on_and_exits(one, page_of(one))


def test_a_run_that_is_left_to_the_exit_still_sends_its_last_report(store):
    with steptare.Run("job", rank=0, world_size=2, merge_ranks=store, merge_interval=0.05) as zero:
        with worker(1, store.port) as one:
            assert_trains_on_and_exits(one, page_of(one))
        wait_for(lambda: zero.world_summary().ranks[1].state == "finished")
