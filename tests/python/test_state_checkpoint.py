"""Asynchronous saves, in one process."""

import contextlib
import fcntl
import gc
import os
import resource
import signal
import subprocess
import sys
import threading
import types
from pathlib import Path

import pytest
import steptare
import torch
import torch.distributed.checkpoint as dcp
from steptare.state import Checkpointer, CheckpointError, Shard, _folders, _staging, load
from tensors import awkward_tensors, same_bits

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")
both_formats = pytest.mark.parametrize("format", ["torch", "distributed"])


def state_at(step):
    return {"step": step, "weight": torch.full((100_000,), float(step))}


def step_in(path):
    """Reads a checkpoint of state_at with torch alone, and checks that it is whole."""
    state = state_at(-1)
    if path.is_dir():
        dcp.load(state, checkpoint_id=path)
    else:
        state = torch.load(path)
    assert state["weight"].eq(state["step"]).all()
    return state["step"]


def bytes_in(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


@contextlib.contextmanager
def full_disk():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture
def slow_disk(monkeypatch):
    """Holds every file back until it is set."""
    go, replace = threading.Event(), steptare._core.replace_file
    monkeypatch.setattr(steptare._core, "replace_file", lambda *arguments: go.wait(60) and replace(*arguments))
    yield go
    go.set()


def test_torch_load_reads_it_bit_for_bit(tmp_path):
    state = awkward_tensors()
    state["tied"] = state["large"].detach()
    with Checkpointer() as checkpointer:
        checkpointer.save(state, tmp_path / "new" / "state.pt")
    for read in (torch.load, load):
        loaded = read(tmp_path / "new" / "state.pt")
        assert [name for name in state if not same_bits(loaded[name], state[name])] == []
        assert loaded["tied"].data_ptr() == loaded["large"].data_ptr()
        assert loaded["scalar"].untyped_storage().nbytes() == 4


def test_the_distributed_format_is_read_bit_for_bit_without_a_process_group(tmp_path):
    state = awkward_tensors()
    with Checkpointer(format="distributed") as checkpointer:
        checkpointer.save(state, tmp_path / "state")
    loaded = {name: torch.zeros(tensor.shape, dtype=tensor.dtype) for name, tensor in state.items()}
    dcp.load(loaded, checkpoint_id=tmp_path / "state")
    assert [name for name in state if not same_bits(loaded[name], state[name])] == []


def test_a_shard_is_a_plain_dictionary_in_the_file(tmp_path):
    with Checkpointer() as checkpointer:
        checkpointer.save([Shard(torch.ones(1), (2,), (3,), 1)], tmp_path / "state.pt")
    place = {"offsets": (2,), "global_shape": (3,), "replica": 1}
    assert torch.load(tmp_path / "state.pt") == [{"steptare_shard": torch.ones(1), **place}]
    assert vars(load(tmp_path / "state.pt")[0]) == {"data": torch.ones(1), **place}


def test_load_gives_back_the_types_that_libtorch_saves_as_bits(tmp_path):
    eight = torch.arange(3.0).to(torch.float8_e4m3fn)
    torch.save({"x": {"steptare_bits": eight.view(torch.uint8), "dtype": "float8_e4m3fn"}}, tmp_path / "state.pt")
    assert same_bits(load(tmp_path / "state.pt")["x"], eight)


@both_formats
def test_a_save_returns_before_the_write_and_the_next_one_waits(tmp_path, slow_disk, format):
    state = state_at(1)
    with Checkpointer(format=format) as checkpointer:
        checkpointer.save(state, tmp_path / "first")
        assert checkpointer.writing
        state["step"] = 2
        state["weight"].fill_(2)
        threading.Timer(0.1, slow_disk.set).start()
        checkpointer.save(state, tmp_path / "second")
        assert step_in(tmp_path / "first") == 1
        assert checkpointer.staging_bytes == 400_000
    assert step_in(tmp_path / "second") == 2
    assert not checkpointer.writing


def test_only_the_copy_is_booked_as_checkpoint(tmp_path, slow_disk, monkeypatch):
    clock, fill = steptare.ManualClock(), _staging.Staging.fill
    monkeypatch.setattr(_staging.Staging, "fill", lambda *arguments: (clock.advance(2), fill(*arguments))[1])
    with steptare.Run("saves", clock=clock, watch=[]) as run, run.phase("train"), Checkpointer(run) as checkpointer:
        checkpointer.save(state_at(1), tmp_path / "state.pt")
        clock.advance(5)
        slow_disk.set()
    assert (run.summary()["train_checkpoint_time"], run.summary()["train_runtime"]) == (2, 5)


# Torch's writer leaves a stream behind that complains when it is collected.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@both_formats
def test_a_full_disk_reaches_the_caller_and_keeps_the_previous_checkpoint(tmp_path, format):
    path = tmp_path / "state"
    with Checkpointer(format=format) as checkpointer:
        checkpointer.save(state_at(1), path)
        checkpointer.wait()
        size = bytes_in(tmp_path)
        with full_disk():
            checkpointer.save(state_at(2), path)
            with pytest.raises(CheckpointError, match="cannot write the checkpoint .*state: .*File too large"):
                checkpointer.wait()
            checkpointer.save(state_at(3), path)
            with pytest.raises(CheckpointError, match="File too large"):
                checkpointer.save(state_at(4), path)
        assert (step_in(path), bytes_in(tmp_path)) == (1, size)
        checkpointer.save(state_at(5), path)
    assert (step_in(path), bytes_in(tmp_path)) == (5, size)
    gc.collect()


KILLED_WHILE_SAVING = """
import os, signal, steptare, sys, threading, torch
from steptare.state import Checkpointer
written = threading.Barrier(2, action=lambda: os.kill(os.getpid(), signal.SIGKILL))
replace = steptare._core.replace_file
halt = lambda write: lambda sink: (write(sink), sink.write(bytes(1 << 20)), written.wait())
steptare._core.replace_file = lambda path, write: replace(path, halt(write))
for format in ("torch", "distributed"):
    Checkpointer(format=format).save({"step": 2, "weight": torch.full((100_000,), 2.0)}, f"{sys.argv[1]}/{format}")
"""


def test_kill_9_keeps_the_previous_checkpoint_and_the_next_save_clears_up(tmp_path):
    def save_both(step):
        for format in ("torch", "distributed"):
            with Checkpointer(format=format) as checkpointer:
                checkpointer.save(state_at(step), tmp_path / format)

    save_both(1)
    size = bytes_in(tmp_path)
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING, tmp_path], timeout=120)
    assert killed.returncode == -signal.SIGKILL
    assert bytes_in(tmp_path) > 1.9 * size
    assert step_in(tmp_path / "torch") == step_in(tmp_path / "distributed") == 1
    save_both(3)
    assert step_in(tmp_path / "torch") == step_in(tmp_path / "distributed") == 3
    assert bytes_in(tmp_path) == size


def test_a_program_that_ends_without_waiting_still_saves_or_says_why_not(tmp_path):
    program = (
        "import sys, torch; from steptare.state import Checkpointer\n"
        "for path in sys.argv[1:]: Checkpointer().save({'step': 1, 'weight': torch.ones(5_000_000)}, path)"
    )
    command = [sys.executable, "-c", program, tmp_path, tmp_path / "state.pt"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert f"cannot write the checkpoint {tmp_path}: it is a folder" in ended.stderr
    assert step_in(tmp_path / "state.pt") == 1


def test_a_failed_write_ends_the_block_but_hides_no_other_exception(tmp_path):
    with pytest.raises(CheckpointError, match="pickle|local object"), Checkpointer() as checkpointer:
        checkpointer.save({"schedule": lambda step: step}, tmp_path / "state.pt")
    with pytest.raises(ZeroDivisionError), Checkpointer() as checkpointer:
        checkpointer.save({}, tmp_path)
        raise ZeroDivisionError
    assert list(tmp_path.iterdir()) == []


def test_a_second_writer_of_one_path_is_refused(tmp_path):
    def write(first):
        torch.save(state_at(1), first)
        with pytest.raises(CheckpointError, match="each rank its own path"), Checkpointer() as second:
            second.save(state_at(2), tmp_path / "state.pt")

    steptare._core.replace_file(bytes(tmp_path / "state.pt"), write)
    assert step_in(tmp_path / "state.pt") == 1


def test_a_second_job_cannot_clear_away_a_save_in_progress(tmp_path):
    in_progress = tmp_path / f"save-{'0' * 32}"
    with _folders.only_writer(tmp_path):
        in_progress.mkdir()
        with pytest.raises(CheckpointError, match="its own folder"), Checkpointer(format="distributed") as second:
            second.save(state_at(2), tmp_path)
    assert list(tmp_path.iterdir()) == [in_progress]


def test_a_process_that_inherits_the_lock_does_not_keep_it(tmp_path, monkeypatch):
    inherited, lock = [], fcntl.flock
    monkeypatch.setattr(fcntl, "flock", lambda fd, how: (inherited.append(os.dup(fd)), lock(fd, how))[1])
    with Checkpointer(format="distributed") as checkpointer:
        for step in (1, 2):
            checkpointer.save(state_at(step), tmp_path)
    for descriptor in inherited:
        os.close(descriptor)
    assert step_in(tmp_path) == 2


def test_a_link_and_the_permissions_are_kept(tmp_path):
    (tmp_path / "state.pt").touch(0o600)
    (tmp_path / "latest").symlink_to("state.pt")
    with Checkpointer() as checkpointer:
        checkpointer.save(state_at(1), tmp_path / "latest")
    assert step_in(tmp_path / "state.pt") == 1
    assert (tmp_path / "state.pt").stat().st_mode & 0o777 == 0o600


def test_a_missing_or_damaged_file_is_a_clear_error(tmp_path):
    path = tmp_path / "state.pt"
    with pytest.raises(CheckpointError, match="state.pt: No such file"):
        load(path)
    with Checkpointer() as checkpointer:
        checkpointer.save(state_at(1), path)
    whole = path.read_bytes()
    for damaged in (whole[:200_000] + b"\x01" + whole[200_001:], whole[:200_000], b"text", b""):
        path.write_bytes(damaged)
        with pytest.raises(CheckpointError, match="damaged"):
            load(path)


def test_bad_options_are_refused_at_once():
    with pytest.raises(ValueError, match="no format 'dcp'; give 'torch' or 'distributed'"):
        Checkpointer(format="dcp")
    with pytest.raises(ValueError, match="is a URL"):
        Checkpointer().save({}, "s3://bucket/state.pt")
    with pytest.raises(ValueError, match="path is empty"):
        Checkpointer().save({}, "")


@pytest.mark.parametrize("name", ["cpp.pt", "python.pt"])
def test_a_checkpoint_of_the_first_release_still_opens(name):
    saved = load(Path(__file__).parents[1] / "toolkit/state/version1" / name)
    assert same_bits(saved["model"]["tied"], torch.arange(6.0).view(2, 3).t())
    assert saved["model"]["tied"].data_ptr() == saved["model"]["weight"].data_ptr()
    shard = saved["shard"]
    assert (shard.data.tolist(), shard.offsets, shard.global_shape, saved["step"]) == ([0, 1], (3,), (5,), 1 << 40)


def test_many_tensors_come_back_with_their_ties_and_the_cycles_between_them(tmp_path):
    cycle = types.SimpleNamespace(tensors=[torch.ones(1) for _ in range(300)])
    cycle.itself = cycle
    state = [torch.full((2,), float(i)) for i in range(600)]
    with Checkpointer() as checkpointer:
        checkpointer.save([*state[:300], cycle, *state[300:], state[0]], tmp_path / "state.pt")
        checkpointer.save(state, tmp_path / "plain.pt")
    loaded = load(tmp_path / "state.pt", weights_only=False)
    assert loaded[300].itself is loaded[300] and loaded[0].data_ptr() == loaded[-1].data_ptr()
    assert [tensor[0] for tensor in torch.load(tmp_path / "plain.pt")] == list(range(600))
