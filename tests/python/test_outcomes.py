"""Each way in which a Python job ends."""

import contextlib
import json
import os
import random
import re
import signal
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import logged
import pytest
import steptare

# It writes a byte for each step that has ended.
JOB = """
import contextlib, itertools, os, signal, sys, time
folder, style, ending, moment = sys.argv[1:]
def end(*_):
    exec(ending)
run, steps = contextlib.nullcontext(), itertools.count()
if folder:
    import steptare
    run = steptare.Run(log_dir=folder)
    steps = run.loop("train", steps)
def train():
    if ending:
        signal.signal(signal.SIGVTALRM, end)
        signal.setitimer(signal.ITIMER_VIRTUAL, float(moment))
    for step in steps:
        os.write(1, b"." if step else b"!")
        sum(range(3000))
if style == "with":
    with run:
        train()
elif style == "finally":
    try:
        train()
    finally:
        folder and run.finish()
else:
    train()
"""
ENDINGS = {
    signal.SIGTERM: ("terminated", "SIGTERM"),
    signal.SIGHUP: ("terminated", "SIGHUP"),
    signal.SIGUSR1: ("terminated", "SIGUSR1"),
    signal.SIGINT: ("interrupted", "KeyboardInterrupt"),
    signal.SIGKILL: ("killed", ""),
    "raise ValueError('bad batch')": ("failed", "ValueError"),
    "raise MemoryError": ("failed", "MemoryError"),
    "sys.exit(3)": ("failed", "status 3"),
    "sys.exit('no data')": ("failed", "status 1"),
    "sys.exit()": ("finished", ""),
    "os._exit(5)": ("killed", ""),
    "os.abort()": ("failed", "SIGABRT"),
    "signal.signal(15, end); signal.signal(15, signal.SIG_DFL); os.kill(os.getpid(), 15)": ("terminated", "SIGTERM"),
}


def end_job(folder, style, ending, moment):
    """Gives the exit status, and the steps that had ended."""
    from_inside = isinstance(ending, str)
    command = [sys.executable, "-c", JOB, str(folder), style, ending if from_inside else "", str(moment)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0) as job:
        try:
            job.stdout.read(1)
            if not from_inside:
                time.sleep(moment)
                job.send_signal(ending)
            steps = job.stdout.read().count(b".")
            return job.wait(60), steps
        finally:
            job.kill()


def test_two_hundred_endings_at_random_moments(tmp_path):
    statuses = {ending: end_job("", "open", ending, 0.01)[0] for ending in ENDINGS}

    def check(seed):
        chance = random.Random(seed)
        ending, style = chance.choice(list(ENDINGS)), chance.choice(["with", "finally", "open"])
        folder = tmp_path / str(seed)
        status, steps = end_job(folder, style, ending, chance.uniform(0.03, 0.08))
        told = logged.explained(folder)
        assert (status, told["outcome"], told["cause"]) == (statuses[ending], *ENDINGS[ending]), (seed, style, ending)
        if told["outcome"] != "killed":
            assert steps <= logged.summary(folder)["train_steps"] <= steps + 1, (seed, style, ending)

    with ThreadPoolExecutor(2) as pool:
        assert len(list(pool.map(check, range(200)))) == 200


HANDLER = "signal.signal(signal.SIGTERM, lambda *_: print('handled'))"


@pytest.mark.parametrize(
    ("before", "after"), [(HANDLER, ""), ("", HANDLER), ("signal.signal(signal.SIGTERM, signal.SIG_IGN)", "")]
)
def test_the_jobs_own_handler_works_as_without_us(script, tmp_path, before, after):
    source = f"""
        import signal, time, steptare
        print(int(signal.getsignal(signal.SIGTERM)))
        {before}
        with steptare.Run(log_dir="runs"):
            print(int(signal.getsignal(signal.SIGHUP)))
            {after}
            time.sleep(1.1)
            signal.raise_signal(signal.SIGTERM)
    """
    assert script(source).stdout == "0\n0\n" + "handled\n" * (HANDLER in (before, after))
    assert logged.explained(tmp_path / "runs")["outcome"] == "finished"


def test_a_forked_child_dies_of_its_signal_and_leaves_the_run_alone(script, tmp_path):
    source = """
        import os, signal, steptare
        with steptare.Run(log_dir="runs"):
            if (child := os.fork()) == 0:
                signal.raise_signal(signal.SIGTERM)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert script(source).stdout == "-15\n"
    assert logged.explained(tmp_path / "runs")["outcome"] == "finished"


def test_a_signal_gets_the_table_the_json_and_the_last_push_though_the_gil_is_held(tmp_path):
    (tmp_path / "job.py").write_text(
        "import ctypes, torch\nmodel = torch.nn.Linear(2, 1)\noptimizer = torch.optim.SGD(model.parameters())\n"
        "for _ in range(20):\n    model(torch.ones(4, 2)).sum().backward()\n    optimizer.step()\n"
        "libc = ctypes.PyDLL(None)\nlibc.kill(libc.getpid(), 15)\n"
    )
    options = ["--json", "job.json", "--textfile", "job.prom", "--log-dir", "runs"]
    done = subprocess.run(["steptare", "run", *options, "job.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == -signal.SIGTERM
    assert "outcome: terminated (SIGTERM)" in done.stderr and "net samples/s" in done.stderr
    assert json.loads((tmp_path / "job.json").read_text())["train_samples"] == 80
    assert logged.summary(tmp_path / "runs").items() >= {"train_samples": 80, "outcome_terminated": 1}.items()
    assert 'outcome="terminated",cause="SIGTERM"} 1' in (tmp_path / "job.prom").read_text()


def test_an_exception_that_was_there_before_the_run_is_not_its_own():
    try:
        raise ImportError
    except ImportError:
        run = steptare.Run(watch=[])
        run.finish()
    assert run.snapshot().outcome == "finished"


def test_the_table_names_the_exception_and_its_line():
    with pytest.raises(KeyError), steptare.Run(watch=[]) as run:
        raise KeyError("labels")
    line = sys._getframe().f_lineno - 1
    assert f"outcome: failed (KeyError: 'labels') at {os.path.basename(__file__)}:{line}\n" in str(run.summary())


@pytest.mark.parametrize("kind", [FileNotFoundError, MemoryError, type("Own", (Exception,), {})])
@pytest.mark.parametrize("ending", ["with", "finish"])
def test_a_later_exception_is_its_own_whatever_its_address(kind, ending):
    def fail():
        raise kind

    for _ in range(5):
        try:
            fail()
        except kind:
            run = steptare.Run(watch=[])
        try:
            with run if ending == "with" else contextlib.nullcontext():
                fail()
        except kind:
            run.finish()
        assert run.snapshot().outcome == "failed"


def test_a_run_made_while_handling_an_exception_keeps_nothing_of_its_frames_alive():
    def step():
        batch = type("Batch", (), {})()
        kept.append(weakref.ref(batch))
        raise MemoryError

    kept = []
    try:
        step()
    except MemoryError:
        run = steptare.Run(watch=[])
    assert kept[0]() is None
    run.finish()


CRASH = """
import contextlib, ctypes, faulthandler, os, resource, signal, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
folder, before, crash = sys.argv[1:]
exec(before)
run = contextlib.nullcontext()
if folder:
    import steptare
    run = steptare.Run(log_dir=folder)
with run:
    exec(crash)
"""
AS_FIRST_PROCESS = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"]


@pytest.mark.parametrize("is_first", [False, True], ids=["ordinary", "first process"])
@pytest.mark.parametrize("before", ["", "faulthandler.enable()"])
@pytest.mark.parametrize(
    ("crash", "cause"),
    [
        ("os.abort()", "SIGABRT"),
        ("os.kill(os.getpid(), signal.SIGABRT)", "SIGABRT"),
        ("ctypes.string_at(0)", "SIGSEGV"),
        ("faulthandler.disable(); faulthandler.enable(); ctypes.string_at(0)", "SIGSEGV"),
        ("signal.raise_signal(signal.SIGBUS)", "SIGBUS"),
    ],
)
def test_a_crash_is_a_failure_and_faulthandler_says_what_it_would_have(tmp_path, is_first, before, crash, cause):
    if is_first and subprocess.run([*AS_FIRST_PROCESS, "true"], capture_output=True).returncode != 0:
        pytest.skip("this machine lets no user make a namespace of processes")
    alone, watched = (
        subprocess.run(
            [*AS_FIRST_PROCESS * is_first, sys.executable, "-c", CRASH, folder, before, crash],
            capture_output=True,
            text=True,
            timeout=60,
        )
        for folder in ("", tmp_path)
    )
    assert watched.returncode == alone.returncode
    dumps = [re.findall(r"^Fatal Python error.*|^  File.*", done.stderr, re.M) for done in (alone, watched)]
    assert dumps[0] == dumps[1] and bool(dumps[0]) == ("enable" in before + crash)
    told = logged.explained(tmp_path)
    # The first process of a container ignores a signal that is only sent to it.
    assert (told["outcome"], told["cause"]) == (("failed", cause) if alone.returncode else ("finished", ""))
