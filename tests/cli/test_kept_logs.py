"""Logs as people keep them, and settings as people type them."""

import gzip
import json
import os
import shutil
import signal
import subprocess

import pytest
import steptare
from servers import live_job, running, wait_for


def two_attempts(logs):
    """The first makes 100 steps and is killed; the second, 50 s later, starts again from 60."""
    first = logs.write(logs.train().compile(10).steps(100, 1, samples=1).die(), span=(0, 110))
    return first, logs.write(logs.train().do("resume", 60).compile(10).steps(80, 1, samples=1), span=(160, 250))


def test_goodput_tells_what_downtime_start_up_and_repeated_steps_cost(logs, command):
    two_attempts(logs)
    expected = {"goodput": 0.56, "downtime": 50, "startup_time": 20, "repeated_time": 40}
    assert command.summary(logs.folder).items() >= expected.items()
    assert "56.0 % made lasting progress. Downtime cost 50 s, start-up 20 s" in command("report", logs.folder).stdout


def test_subfolders_gzip_pipes_and_concatenated_logs_read_the_same(logs, command, tmp_path):
    first, second = two_attempts(logs)
    expected = command.summary(logs.folder)
    both = first.read_text() + '{"type":"snapshot","un' + second.read_text()
    (tmp_path / "both.txt").write_text(both)
    (tmp_path / "both.gz").write_bytes(gzip.compress(first.read_bytes()) + gzip.compress(second.read_bytes()))
    (logs.folder / "old").mkdir()
    (logs.folder / "old" / f"{first.name}.gz").write_bytes(gzip.compress(first.read_bytes()))
    first.unlink()
    for path in (logs.folder, tmp_path / "both.txt", tmp_path / "both.gz"):
        assert command.summary(path) == expected
    for name in ("-", "/dev/stdin"):
        assert json.loads(command("report", "--json", name, input=both).stdout) == expected


@pytest.mark.parametrize(
    "damage",
    [b'{"type":"hea', bytes(4096), gzip.compress(b'{"format":"steptare-run-log"' * 999)[:-9]],
    ids=["cut line", "zeros", "cut gzip"],  # gzip's bytes hold the time, and all workers must collect the same ids.
)
def test_one_damaged_run_does_not_hide_the_others(logs, command, damage):
    logs.write(logs.worked_example())
    (logs.folder / "other.20260101T000000Z.rank0.jsonl").write_bytes(damage)
    done = command("report", logs.folder, "--json")
    assert json.loads(done.stdout) == logs.live and "other.2026" in done.stderr


def test_jobs_of_one_name_that_overlap_are_not_mixed(logs, command):
    for start, rank, steps in ((0, 0, 10), (1, 0, 20), (2, 1, 20), (3, 1, 10)):
        logs.write(logs.train().snapshot().steps(steps, 1, samples=1), span=(start, 30), RANK=rank, WORLD_SIZE=2)
    assert [command.summary(logs.folder, "--run", f"digits#{n}")["train_samples"] for n in (1, 2)] == [20, 40]
    for start in (0, 1):
        logs.write(logs.train().do("resume", 5).steps(10, 1, samples=1), name="resumed", span=(start, 30))
    assert command.summary(logs.folder, "--run", "resumed")["train_samples"] == 10


def replace(path):
    os.replace(shutil.copy(path, f"{path}~"), path)


@pytest.mark.parametrize(
    "harm",
    [
        lambda path: shutil.rmtree(path.parent),
        lambda path: os.truncate(path, 0),
        replace,
    ],
    ids=["removed", "cut", "replaced"],
)
def test_a_log_that_is_lost_in_mid_run_is_begun_again(logs, command, capfd, harm):
    with steptare.Run(log_dir=logs.folder, watch=[]) as run:
        for step in run.loop("train", range(10)):
            run.add(samples=1)
            if step == 5:
                harm(wait_for(lambda: next((path for path in logs.folder.glob("*") if path.stat().st_size), None)))
    assert command.summary(logs.folder) == run.summary()
    # A whole copy in its place is written on.
    assert ("goes on in a new file" in capfd.readouterr().err) == (harm is not replace)


def test_a_job_is_alive_while_its_writer_is_however_long_it_is_silent(logs, command):
    with live_job(log_dir=str(logs.folder)) as job:
        path = wait_for(lambda: next((path for path in logs.folder.glob("*") if path.stat().st_size), None))
        job.send_signal(signal.SIGSTOP)
        path.write_text(path.read_text().replace('unix_ns":1', 'unix_ns":'))
        assert "outcome_running" in command.summary(logs.folder)
    assert "outcome_killed" in command.summary(logs.folder)


@pytest.mark.parametrize(("available", "hinted"), [(4e8, True), (4e9, False)])
def test_a_log_that_stops_near_the_memory_limit_says_so(logs, command, available, hinted):
    path = logs.write(logs.worked_example().die())
    *earlier, last = logs.records(path)
    last["memory"] = {"available": available, "limit": 8e9}
    path.write_text("".join(json.dumps(record) + "\n" for record in (*earlier, last)))
    assert ("the kernel may have killed it" in command("report", path).stdout) == hinted


def long_log(logs, hours):
    script = logs.train()
    for _ in range(60 * hours):
        script.compile(1).steps(1, 59, samples=1).snapshot()
    return logs.write(script, span=(0, 3600 * hours))


@pytest.mark.parametrize(("verb", "megabytes"), [("trace", 0.05), ("backfill", 0.5)])
def test_a_long_run_is_thinned_to_the_stated_size(logs, command, verb, megabytes):
    done = command(verb, long_log(logs, 10), "--max-size", megabytes)
    assert 0.6 * megabytes < len(done.stdout) / 1e6 < 1.2 * megabytes and "thinned to about" in done.stderr


def test_a_time_range_is_taken(logs, command):
    path, part = long_log(logs, 3), ["--from", "1h", "--to", "90min"]
    events = json.loads(command("trace", path, *part).stdout)["traceEvents"]
    assert [event["ts"] / 60e6 for event in events if event.get("cat") == "compile"] == list(range(60, 91))
    steps = [
        line.split()[1]
        for line in command("backfill", path, *part).stdout.splitlines()
        if line.startswith("steptare_global")
    ]
    assert steps == list(map(str, range(60, 91)))
    assert "within the run's 3 h" in command.refusal("trace", path, "--from", "4h")


def test_a_signal_leaves_no_temporary_file(logs, command, tmp_path):
    path, folder = long_log(logs, 10), tmp_path / "out"
    folder.mkdir()
    limited = [
        "sh",
        "-c",
        'ulimit -c 0; ulimit -f 1; exec "$@"',
        "sh",
        command.program,
        "backfill",
        path,
        "-o",
        folder / "run.om",
    ]
    with running(limited, stderr=subprocess.DEVNULL) as process:
        assert process.wait(60) == -signal.SIGXFSZ
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize(
    ("typed", "made"),
    [("~/runs", "home/runs"), (" runs \r", "runs"), ("off", None), ("False", None), ("s3://bucket/runs", None)],
)
@pytest.mark.parametrize("as_variable", [False, True])
def test_a_folder_as_people_type_it(tmp_path, monkeypatch, capfd, typed, made, as_variable):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("STEPTARE_LOG_DIR", typed if as_variable else "")
    steptare.Run(log_dir=None if as_variable else typed, watch=[]).finish()
    assert [path.parent for path in tmp_path.rglob("*.jsonl")] == ([tmp_path / made] if made else [])
    assert ("remote address" in capfd.readouterr().err) == typed.startswith("s3")


@pytest.mark.parametrize(("typed", "serves"), [(" 0\r\n", True), ("http://127.0.0.1:0/metrics", True), ("OFF", False)])
def test_an_address_as_people_type_it(monkeypatch, typed, serves):
    monkeypatch.setenv("STEPTARE_SERVE", typed)
    with steptare.Run(watch=[]) as run:
        assert (run.address is not None) == serves
