"""The log as a program sets it up, in a process that meets a fault."""

import json
import resource
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from servers import running, wait_for


def unpaced(logs, script, folder=None, variables=None, **options):
    return subprocess.run(
        [logs.program, folder or logs.folder, "digits", "unpaced"],
        input=script.text,
        env=logs.environment | (variables or {}),
        capture_output=True,
        text=True,
        timeout=60,
        check=True,
        **options,
    )


def test_after_sigkill_or_sigterm_the_log_has_what_came_before_its_last_write(logs, command, tmp_path):
    """Both processes run at once, since each must wait for the log's own interval."""
    script = logs.train().compile(6).steps(4, 0.5, samples=10)
    options = dict(stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, env=logs.environment)
    with (
        running([logs.program, tmp_path / "SIGKILL", "digits", "unpaced"], **options) as killed,
        running([logs.program, tmp_path / "SIGTERM", "digits", "unpaced"], **options) as terminated,
    ):
        processes = {signal.SIGKILL: killed, signal.SIGTERM: terminated}
        for process in processes.values():
            process.stdin.write(script.text.encode())
            process.stdin.flush()
        for number, process in processes.items():
            folder = tmp_path / number.name
            wait_for(lambda folder=folder: any('"steps":4' in path.read_text() for path in folder.iterdir()))
            process.send_signal(number)
            assert process.wait(timeout=30) == -number
            summary = command.summary(folder)
            assert (summary["train_samples_per_second"], summary["train_jit_compilation_time"]) == (20, 6)
            outcome = {signal.SIGKILL: "killed", signal.SIGTERM: "terminated (SIGTERM)"}[number]
            assert f"outcome: {outcome}" in command("report", folder).stdout


def test_exit_with_the_run_open_ends_the_log(logs, command):
    unpaced(logs, logs.train().steps(4, 0.5, samples=10).do("exit"))
    [path] = logs.folder.iterdir()
    assert logs.records(path)[-1]["type"] == "end"
    assert command.summary(path)["train_samples"] == 40


@pytest.mark.parametrize("fault", ["full", "read-only", "file"])
def test_a_folder_that_cannot_be_written_is_counted_and_logged_once_and_training_goes_on(logs, fault):
    script = logs.train().steps(2, 0.5, samples=10).do("await_log_error").steps(2, 0.5, samples=10)
    # Outside pytest's own folder, which no other user may enter.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if fault == "full":
            done = unpaced(logs, script, folder, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9, 9)))
        elif fault == "read-only":
            folder.chmod(0o555)
            done = unpaced(logs, script, folder, {"AS_NOBODY": "1"})
        else:
            (folder / "runs").touch()
            done = unpaced(logs, script, folder / "runs")
        assert not list(folder.glob("*.jsonl"))
    cause = {"full": "File too large", "read-only": "Permission denied", "file": "Not a directory"}[fault]
    assert done.stderr.count("the run log failed, and training goes on") == 1
    assert cause in done.stderr and name in done.stderr
    assert json.loads(done.stdout)["train_samples_per_second"] == 20


def test_a_real_run_of_100000_compiles_keeps_its_totals_within_the_size_limit(logs, command):
    script = logs.script()
    script.text = logs.train().text + logs.script().compile(0.005, reason="r" * 200).steps(1, 0.1).text * 100_000
    live = json.loads(unpaced(logs, script).stdout)
    [path] = logs.folder.iterdir()
    assert path.stat().st_size < 50e6
    assert command.summary(path) == live
    assert (live["train_compiles"], live["train_jit_compilation_time"]) == (100_000, 500)
    # They came far faster than any compiler's. What the queue could not hold is counted.
    *records, end = logs.records(path)
    listed = sum(record.get("pieces", 1) for record in records if record["type"] == "tare")
    assert listed + end.get("errors", {}).get("queue_overflow", 0) == 100_000
