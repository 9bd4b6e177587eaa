"""Stalls of one process: where it stands, and what is none."""

import textwrap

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


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_wait_for_data_names_the_line_of_the_worker_and_of_no_other_process(script, tmp_path, start):
    source = """
        import os, sys, time, torch, steptare
        class Data(torch.utils.data.Dataset):
            def __len__(self):
                return 40
            def __getitem__(self, index):
                time.sleep(600 * (index == 21))  # Here.
                return index
        def aside(parent):
            while os.getppid() == parent:
                time.sleep(0.1)
        if __name__ == "__main__":
            torch.multiprocessing.get_context("fork").Process(target=aside, args=(os.getpid(),)).start()
            batches = iter(torch.utils.data.DataLoader(Data(), num_workers=2, multiprocessing_context=sys.argv[1]))
            next(batches), next(batches)
            with steptare.Run(log_dir="runs", abort_after=4) as run:
                for _ in run.loop("train", batches):
                    pass
    """
    said = script(source, start, status=124).stderr
    assert "did not finish" not in said
    place = f"in data_wait of train at script.py:{logged.line_of(textwrap.dedent(source), 'Here.')}"
    assert f"outcome: failed (stall: abort_after ended it, {place})" in said
    assert logged.stalls(tmp_path / "runs")[0]["text"].count("_worker_loop") == 2
    assert logged.summary(tmp_path / "runs").items() >= {"train_steps": 19, "stalled": 1, "outcome_failed": 1}.items()


def test_the_metric_is_set_while_it_lasts(clock):
    with steptare.Run(clock=clock, watch=[], stall_after=100, serve=0) as run:
        url = f"http://{run.address}/metrics"
        for _ in run.loop("train", range(1)):
            wait_for(lambda: clock.advance(60) or 'steptare_stalled{run="run",rank="0"} 1' in get(url))
            assert run.findings()[-1].code == "stall"
        wait_for(lambda: not run.snapshot().stalled)


@pytest.mark.parametrize("value", ["soon", "-1"])
def test_a_bad_limit_is_refused_by_name(monkeypatch, value):
    monkeypatch.setenv("STEPTARE_STALL_AFTER", value)
    with pytest.raises(ValueError, match=f"STEPTARE_STALL_AFTER is '{value}'"):
        steptare.Run()


def test_a_stall_has_its_line_when_each_epoch_has_a_thread_and_hundreds_stand_by(script, tmp_path):
    source = """
        import threading, time, steptare
        for _ in range(300):
            threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
        def epoch(number):
            for _ in run.loop("train", range(1)):
                while number == 2 and not seen.is_set():  # Here.
                    seen.wait(0.1)  # Here.
        def look():
            while not run.snapshot().stalled:
                time.sleep(0.05)
            seen.set()
        seen = threading.Event()
        with steptare.Run(log_dir="runs", stall_after=0.5) as run:
            threading.Thread(target=look).start()
            for number in range(3):
                (thread := threading.Thread(target=epoch, args=(number,))).start()
                thread.join()
    """
    script(source)
    [stall] = logged.stalls(tmp_path / "runs")
    line = logged.line_of(source, "Here.")
    assert stall["text"].startswith(
        (f"in step of train at script.py:{line}\n", f"in step of train at script.py:{line + 1}\n")
    )


WAITS = """
import ctypes, os, struct, sys, time, steptare
{}
with steptare.Run(stall_after=0.2) as run:
    for step in run.loop("train", range(1)):
        end = time.monotonic() + 60
        while time.monotonic() < end and not seen:
            time.sleep(0.5)  # Here.
            seen = run.snapshot().stalled
print(run.snapshot().outcome)
""".replace("{}", "seen = False; {}")
# A seccomp filter that kills the process for process_vm_readv.
FILTER = (
    "libc = ctypes.CDLL(None); "
    "rules = struct.pack('HBBI' * 4, 0x20, 0, 0, 0, 0x15, 0, 1, 310, 6, 0, 0, 0x80000000, 6, 0, 0, 0x7FFF0000); "
    "program = struct.pack('HP', 4, ctypes.cast(rules, ctypes.c_void_p).value); "
    "assert libc.prctl(38, 1, 0, 0, 0) == 0 == libc.prctl(22, 2, program, 0, 0)"
)
# Root may open anything, and others nothing of a process that is not dumpable.
SECRET = "steptare.Run().finish(); os.getuid() or os.setuid(65534); libc.prctl(4, 0, 0, 0, 0)"


@pytest.mark.parametrize(
    ("before", "told"),
    [
        (FILTER, f"in step of train at script.py:{logged.line_of(WAITS, 'Here.')}\n"),
        (
            f"{FILTER}; {SECRET}",
            "in step of train\n  no stacks: the system forbids reading its memory (Permission denied)",
        ),
        (
            "steptare._core.test_stack_reader('elsewhere', b'', 1)",
            "no Python frames: the stack reader failed its self-test on this Python\n   native:",
        ),
    ],
    ids=["under a filter that kills", "forbidden", "a failed self-test"],
)
def test_where_stacks_cannot_be_read_as_usual_the_stall_says_so_and_the_job_goes_on(script, before, told):
    done = script(WAITS.format(before))
    assert done.stdout == "finished\n" and told in done.stderr


def test_a_watched_job_catches_no_real_time_signal(script):
    caught = "int(open('/proc/self/status').read().split('SigCgt:')[1].split()[0], 16) >> signal.SIGRTMIN - 1"
    assert script(WAITS.format("import signal") + f"print({caught})").stdout == "finished\n0\n"


@pytest.mark.parametrize(("further_steps", "told"), [(0, "Stalled for"), (3, "and went on")])
def test_a_stall_is_fatal_and_comes_first_if_the_run_fails_with_no_further_step(script, tmp_path, further_steps, told):
    source = f"""
        import time, steptare
        def wait_until(stalled):
            while not (reading := pool.submit(run.snapshot).result()).stalled == stalled:
                time.sleep(0.05)
        import concurrent.futures
        pool = concurrent.futures.ThreadPoolExecutor(1)
        with steptare.Run(log_dir="runs", stall_after=1) as run:
            for step in run.loop("train", range(11 + {further_steps})):
                with run.time("data_wait"):
                    time.sleep(0.05)
                if step == 10:
                    wait_until(True)
            wait_until(False)
            raise TimeoutError
    """
    script(source, status=1)
    findings = logged.explained(tmp_path / "runs")["findings"]
    [place] = [place for place, each in enumerate(findings) if each["code"] == "stall"]
    assert told in findings[place]["text"] and place == (len(findings) - 1 if further_steps else 0)
