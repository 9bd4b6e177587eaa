"""The demo's checkpoint, and --resume."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from servers import get, running, wait_for

STEPS = 240


def demo(checkpoint, *flags):
    program = Path(os.environ["STEPTARE_BIN"]) / "examples/demo"
    return [str(word) for word in (program, "--serve", "127.0.0.1:0", "--checkpoint", checkpoint, *flags)]


def finished(command):
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds the last checkpoint of an unbroken run, and the first of one that was killed."""
    folder = tmp_path_factory.mktemp("demo")
    unbroken = finished(demo(folder / "new" / "unbroken.pt", "--steps", STEPS, "--json", folder / "unbroken.json"))
    assert unbroken.returncode == 0, unbroken.stderr
    with running(demo(folder / "killed.pt", "--steps", STEPS), env=os.environ | {"TMPDIR": str(folder)}):
        wait_for(lambda: (folder / "killed.pt").stat().st_size, seconds=300)
    return folder


def test_torch_load_reads_the_model_the_optimiser_and_the_step(folder):
    saved = torch.load(folder / "new" / "unbroken.pt")
    assert saved["step"] == saved["optimizer"]["state"]["0"]["step"] == STEPS
    assert list(saved["model"]) == ["embedding", "recurrent", "output"]
    assert json.loads((folder / "unbroken.json").read_text())["train_checkpoint_time"] > 0


def test_a_killed_run_resumes_and_ends_where_an_unbroken_one_does(folder, tmp_path):
    checkpoint = shutil.copy(folder / "killed.pt", tmp_path)
    first = torch.load(checkpoint)["step"]
    command = demo(checkpoint, "--resume", "--steps", STEPS, "--hold", 300, "--json", tmp_path / "resumed.json")
    with running(command, stdout=subprocess.PIPE, text=True) as process:
        url = re.search(r"http://\S+", process.stdout.readline())[0]
        summary = json.loads(wait_for((tmp_path / "resumed.json").read_text, seconds=300))
        assert re.search(rf"^steptare_global_step\S* {STEPS}$", get(url), re.MULTILINE)
    assert summary.get("train_steps", 0) == STEPS - first
    resumed, unbroken = torch.load(checkpoint), torch.load(folder / "new" / "unbroken.pt")
    assert resumed["optimizer"]["state"]["0"]["step"] == STEPS
    # TorchScript runs its first calls unfused, which rounds differently.
    torch.testing.assert_close(resumed["model"], unbroken["model"], rtol=0, atol=2e-3)


def test_resuming_a_finished_run_trains_nothing(folder, tmp_path):
    checkpoint = folder / "new" / "unbroken.pt"
    before = checkpoint.read_bytes()
    done = finished(demo(checkpoint, "--resume", "--steps", 10, "--json", tmp_path / "summary.json"))
    assert done.returncode == 0 and f"resuming after step {STEPS}" in done.stdout
    assert json.loads((tmp_path / "summary.json").read_text()).get("train_steps", 0) == 0
    assert checkpoint.read_bytes() == before


def test_a_missing_or_damaged_checkpoint_is_bad_input(folder, tmp_path):
    (tmp_path / "cut.pt").write_bytes((folder / "killed.pt").read_bytes()[:100_000])
    torch.save({"step": 1}, tmp_path / "other.pt")
    for command, words in [
        (demo(tmp_path / "missing.pt", "--resume"), "missing.pt: No such file"),
        (demo(tmp_path / "cut.pt", "--resume"), "cut.pt: it is damaged"),
        (demo(tmp_path / "other.pt", "--resume"), "other.pt: it was not written by"),
        (demo(tmp_path), "Is a directory"),
        ([*demo("")[:3], "--resume"], "--resume requires --checkpoint"),
    ]:
        done = finished(command)
        assert done.returncode == 2 and words in done.stderr, done.stderr
    assert (tmp_path / "cut.pt").stat().st_size == 100_000
