"""Each way in which a C++ job ends or hangs."""

import os
import signal
import subprocess
from pathlib import Path

import logged
import pytest

PROGRAM = Path(os.environ["STEPTARE_BIN"], "tests/trainer/watchers/ending")


def end(folder, how, **variables):
    places = {"STEPTARE_LOG_DIR": str(folder), "STEPTARE_TEXTFILE": str(folder / "job.prom")}
    return subprocess.run(
        [PROGRAM, how], env=os.environ | places | variables, capture_output=True, text=True, timeout=60, cwd=folder
    )


@pytest.mark.parametrize(
    ("how", "status", "outcome", "cause"),
    [
        ("well", 0, "finished", ""),
        ("return", 3, "failed", "status 3"),
        ("exit", 4, "failed", "status 4"),
        ("uncaught", -signal.SIGABRT, "failed", "std::out_of_range"),
        ("unwound", 1, "failed", "an exception"),
        ("caught", 1, "failed", "std::out_of_range"),
        ("fail", 0, "failed", "diverged"),
        ("crash", -signal.SIGSEGV, "failed", "SIGSEGV"),
        ("interrupt", -signal.SIGINT, "interrupted", "SIGINT"),
        ("terminate", -signal.SIGTERM, "terminated", "SIGTERM"),
        ("torn", -signal.SIGTERM, "terminated", "SIGTERM"),
        ("chained", 0, "finished", ""),
    ],
)
def test_the_outcome_is_in_the_log_and_the_metrics_and_the_status_is_the_jobs(tmp_path, how, status, outcome, cause):
    done = end(tmp_path, how)
    assert done.returncode == status
    told = logged.explained(tmp_path)
    assert (told["outcome"], told["cause"]) == (outcome, cause)
    assert logged.summary(tmp_path)["train_steps"] >= 5
    assert 'kind="scope_order"} 0\n' in (tmp_path / "job.prom").read_text()
    assert f'outcome="{outcome}",cause="{cause}"}} 1' in (tmp_path / "job.prom").read_text()
    assert (f"outcome: {outcome} ({cause}" in done.stderr) == (status < 0)


def test_a_stall_names_its_line_and_neither_cuts_a_sleep_short_nor_shows_the_job_a_child(tmp_path):
    done = end(tmp_path, "sleep", STEPTARE_STALL_AFTER="0.3")
    line = logged.line_of(Path(__file__).with_name("ending.cc").read_text(), "The line of the stall")
    assert (done.returncode, done.stdout) == (0, "poll gave 0\n")
    [stall] = logged.stalls(tmp_path)
    assert stall["text"].startswith(f"in step of train at ending.cc:{line}\n")
    assert "stalled" not in logged.summary(tmp_path)
