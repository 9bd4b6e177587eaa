"""Stalls of one process: where it stands, and what is none."""

import textwrap
import time

import logged
import pytest
import steptare
from servers import get, wait_for

JOB = """
import ctypes, os, signal, subprocess, sys, threading, time, steptare
with steptare.Run(log_dir="runs", stall_after=0.6) as run:
    for step in run.loop("train", range(3)):
        if step == 1:
            {}  # Here.
"""


@pytest.mark.parametrize(
    ("hang", "place"),
    [
        ("time.sleep(1.5)", "in step of train"),
        ("assert ctypes.PyDLL(None).sleep(2) == 0", "in step of train"),
        ("with run.part('rollout'): threading.Event().wait(1.5)", "in step (rollout) of train"),
        ("with run.time('checkpoint'): time.sleep(1.5)", "in checkpoint of train"),
        ("with run.compiling(): time.sleep(2)", "in compile of train"),
    ],
)
def test_a_stall_is_logged_once_with_its_line_and_clears(script, tmp_path, hang, place):
    said = script(JOB.format(hang)).stderr
    [stall] = logged.stalls(tmp_path / "runs")
    assert stall["text"].startswith(f"{place} at script.py:{logged.line_of(JOB, 'Here.')}\n  the loop's thread")
    assert "native:" in stall["text"] and said.count("stalled for") == 1
    told = logged.explained(tmp_path / "runs")
    assert told["outcome"] == "finished" and "and went on" in told["findings"][-1]["text"]


@pytest.mark.parametrize(
    "pause",
    [
        "with run.compiling(): "
        "subprocess.run([sys.executable, '-c', 'import time\\nwhile time.process_time() < 1.5: pass'])",
        "subprocess.run(['sh', '-c', 'kill -STOP $PPID; sleep 1.5; kill -CONT $PPID'])",
    ],
    ids=["a compile at work", "suspended"],
)
def test_this_is_none(script, tmp_path, pause):
    script(JOB.format(pause))
    assert logged.stalls(tmp_path / "runs") == []


def test_a_run_that_sits_idle_between_loops_or_cells_has_none(script, tmp_path):
    source = """
        import sys, time, types, steptare
        events = {}
        shell = type("Shell", (), {"events": types.SimpleNamespace(register=events.__setitem__)})()
        sys.modules["IPython"] = types.SimpleNamespace(get_ipython=lambda: shell)
        run = steptare.Run(log_dir="runs", stall_after=0.3)
        list(run.loop("train", range(5)))
        time.sleep(1)
        next(held := iter(run.loop("train", range(5))))
        events["post_execute"]()
        time.sleep(1)
    """
    script(source)
    assert logged.stalls(tmp_path / "runs") == []


def test_a_wait_for_data_names_the_line_of_the_worker(script, tmp_path):
    source = """
        import time, torch, steptare
        class Data(torch.utils.data.Dataset):
            def __len__(self):
                return 40
            def __getitem__(self, index):
                time.sleep(600 * (index == 21))  # Here.
                return index
        with steptare.Run(log_dir="runs", abort_after=4) as run:
            for _ in run.loop("train", torch.utils.data.DataLoader(Data(), num_workers=2)):
                pass
    """
    said = script(source, status=124).stderr
    place = f"in data_wait of train at script.py:{logged.line_of(textwrap.dedent(source), 'Here.')}"
    assert f"outcome: failed (stall: abort_after ended it, {place})" in said
    assert logged.stalls(tmp_path / "runs")[0]["text"].count("  worker ") == 2
    assert logged.summary(tmp_path / "runs").items() >= {"train_steps": 21, "stalled": 1, "outcome_failed": 1}.items()


def test_the_metric_is_set_while_it_lasts(clock):
    with steptare.Run(clock=clock, watch=[], stall_after=100, serve=0) as run:
        url = f"http://{run.address}/metrics"
        for _ in run.loop("train", range(1)):
            wait_for(lambda: clock.advance(60) or 'steptare_stalled{run="run",rank="0"} 1' in get(url))
            assert run.findings()[-1].code == "stall"
        wait_for(lambda: not run.snapshot().stalled)
        clock.advance(1000)
        time.sleep(0.1)
        assert not run.snapshot().stalled


@pytest.mark.parametrize("value", ["soon", "-1"])
def test_a_bad_limit_is_refused_by_name(monkeypatch, value):
    monkeypatch.setenv("STEPTARE_STALL_AFTER", value)
    with pytest.raises(ValueError, match=f"STEPTARE_STALL_AFTER is '{value}'"):
        steptare.Run()
