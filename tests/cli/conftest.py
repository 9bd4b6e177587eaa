"""Logs of real runs on a manual clock, and the command that reads them."""

import json
import os
import subprocess
from pathlib import Path

import pytest

LAUNCHER_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_", "TORCHELASTIC_", "SLURM_", "OMPI_", "PMIX_")


class Script:
    """Commands for scripted_run.cc. Each method returns the script."""

    def __init__(self):
        self.text = ""

    def do(self, *words):
        self.text += "\t".join(map(str, words)) + "\n"
        return self

    def open(self, prefix):
        return self.do("open", prefix)

    def steps(self, count, body, fetch=0, samples=0, tokens=0, padded=0):
        return self.do("steps", count, fetch, body, samples, tokens, padded)

    def compile(self, seconds, backend="jit", function="", reason=""):
        return self.do("compile", seconds, backend, function, reason)

    def snapshot(self):
        return self.do("snapshot")

    def die(self):
        """Ends the process after one more snapshot, with no end in the log."""
        return self.snapshot().do("die")


class Logs:
    program = Path(os.environ["STEPTARE_BIN"]) / "tests/cli/scripted_run"
    environment = {k: v for k, v in os.environ.items() if not k.startswith(LAUNCHER_VARIABLES)}

    def __init__(self, folder):
        self.folder = folder
        self.live = None

    @staticmethod
    def script():
        return Script()

    def train(self):
        return Script().open("train")

    def worked_example(self):
        """Train nets 40 samples in 2 s of 12; it compiles for 6 s, evaluates for 3 s and saves for 1 s."""
        step = dict(fetch=0.1, body=0.4, samples=10)
        script = self.train().snapshot().compile(6, function="forward").steps(2, **step).do("record", "loss", 2.5)
        script.snapshot().open("eval").compile(2).steps(1, 1, samples=30).do("close").snapshot()
        return script.steps(1, **step).do("checkpoint", 1).steps(1, **step).do("record", "loss", 0.5)

    def write(self, script, name="digits", folder=None, span=None, **variables):
        """Runs the script and returns its log; `live` is its summary.

        `span` moves the log's calendar times: its start and its last write, in seconds from some moment.
        """
        folder = folder or self.folder
        before = set(folder.glob("*"))
        done = subprocess.run(
            [self.program, folder, name],
            input=script.text,
            env=self.environment | {key: str(value) for key, value in variables.items()},
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert done.returncode == 0, done.stderr
        self.live = json.loads(done.stdout or "null")
        [path] = set(folder.glob("*")) - before
        if span:
            start, end = (1_700_000_000 * 10**9 + round(seconds * 10**9) for seconds in span)
            records = self.records(path)
            records[0]["start_unix_ns"] = start
            snapshots = [record for record in records if "unix_ns" in record]
            for record in snapshots:
                record["unix_ns"] = start + (end - start) * record["wall_ns"] // max(snapshots[-1]["wall_ns"], 1)
            path.write_text("".join(json.dumps(record) + "\n" for record in records))
        return path

    def two_ranks(self, **options):
        """100 steps of 32 samples at 0.1 s each. Rank 0 compiles for 60 s, and rank 1 waits in its first step."""
        first = self.train().snapshot().compile(60).steps(1, 0.1, samples=32)
        second = self.train().snapshot().steps(1, 60.1, samples=32)
        for script in (first, second):
            script.snapshot().steps(49, 0.1, samples=32).snapshot().steps(50, 0.1, samples=32)
        return [self.write(s, RANK=rank, WORLD_SIZE=2, **options) for rank, s in enumerate((first, second))]

    @staticmethod
    def records(path):
        return [json.loads(line) for line in path.read_bytes().splitlines()]


class Command:
    program = Path(os.environ["STEPTARE_BIN"]) / "cli/steptare"

    def __call__(self, *arguments, status=0, **options):
        done = subprocess.run(
            [self.program, *map(str, arguments)], capture_output=True, text=True, timeout=60, **options
        )
        assert done.returncode == status, done.stderr
        return done

    def summary(self, *arguments):
        return json.loads(self("report", "--json", *arguments).stdout)

    def refusal(self, *arguments, **options):
        done = self(*arguments, status=2, **options)
        assert done.stdout == ""
        return done.stderr


@pytest.fixture
def logs(tmp_path):
    return Logs(tmp_path / "runs")


@pytest.fixture
def command():
    return Command()
