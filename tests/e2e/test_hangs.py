"""Jobs of several ranks that hang, lag or die, under real torchrun."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import logged
import pytest
from servers import free_port, get, wait_for

JOB = Path(__file__).with_name("hanging_job.py")
SOURCE = JOB.read_text()


def at(mark):
    return f"at hanging_job.py:{logged.line_of(SOURCE, mark)}"


@contextlib.contextmanager
def launched(command, **variables):
    """It ends with its ranks, a stopped one too, and their workers: torchrun gives each rank a process group."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "STEPTARE_MERGE_RANKS": "0"} | variables
    with subprocess.Popen(list(map(str, command)), env=environment, stderr=subprocess.DEVNULL) as launcher:
        try:
            yield launcher
        finally:
            for path in Path("/proc").glob("[0-9]*/stat"):
                with contextlib.suppress(OSError):
                    if path.read_text().rpartition(")")[2].split()[1] == str(launcher.pid):
                        child = int(path.parent.name)
                        (os.killpg if os.getpgid(child) == child else os.kill)(child, signal.SIGKILL)
            launcher.kill()


def torchrun_command(ranks):
    return [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", f"--master-port={free_port()}"]


def torchrun(folder, fault, *options, ranks=4):
    return launched([*torchrun_command(ranks), "-m", "steptare", "run", "--log-dir", folder, *options, JOB, fault])


def report_with(folder, *texts):
    seen = ""

    def is_there():
        nonlocal seen
        seen = subprocess.run(["steptare", "report", folder], capture_output=True, text=True).stdout
        return all(text in seen for text in texts)

    with contextlib.suppress(TimeoutError):
        wait_for(is_there, 60)
    assert all(text in seen for text in texts), seen
    return seen


WAITING = f"; 3 ranks wait in all_reduce {at('loss.backward')}"


@pytest.mark.parametrize(
    ("fault", "sentence"),
    [
        ("loader", f"stalled: rank 2 is in data_wait {at('# loader')}{WAITING}"),
        ("gil", f"stalled: rank 2 is in step {at('# gil')}{WAITING}"),
        ("stop", f"stalled: rank 2 is stopped by a signal {at('signal.SIGSTOP')}{WAITING}"),
    ],
    ids=["loader", "gil", "stop"],
)
def test_the_odd_rank_is_named_while_the_job_hangs(tmp_path, fault, sentence):
    with torchrun(tmp_path, fault, "--stall-after=3"):
        assert "the latest stall of ranks 0-1, 3" in report_with(tmp_path, sentence)
        assert logged.explained(tmp_path)["outcome"] == "running"
    # The other ranks' logs keep the line of one that could tell nothing itself.
    stacks = logged.stalls(tmp_path)[0]["text"].partition("the stopped process")[2]
    assert (f"hanging_job.py:{logged.line_of(SOURCE, 'signal.SIGSTOP')})" in stacks) == (fault == "stop")


def test_rank_0s_page_has_the_stack_of_the_rank_that_hangs_and_the_diagnosis_outlasts_ctrl_c(tmp_path):
    port = free_port(3)
    watched = ["-m", "steptare", "run", "--log-dir", tmp_path, f"--serve={port}", "--stall-after=3", JOB, "loader"]
    with launched([*torchrun_command(3), *watched], STEPTARE_MERGE_RANKS="") as launcher:
        page = wait_for(lambda: "stall of rank 1" in (text := get(f"http://127.0.0.1:{port}/")) and text)
        assert f"hanging_job.py:{logged.line_of(SOURCE, '# loader')})" in page
        wait_for(lambda: f'href="http://127.0.0.1:{port}/"' in get(f"http://127.0.0.1:{port + 2}/"))
        report_with(tmp_path, "2 ranks wait")
        launcher.send_signal(signal.SIGINT)
        report_with(tmp_path, "outcome: interrupted", f"rank 1 is in data_wait {at('# loader')}; 2 ranks wait")


def test_a_rank_that_skips_a_collective_is_named_and_abort_after_ends_the_job(tmp_path):
    with torchrun(tmp_path, "skip", "--abort-after=8") as launcher:
        assert launcher.wait(150) == 1
    odd, others = f"rank 2 waits in all_reduce {at('loss.backward')}", f"3 ranks wait in barrier {at('dist.barrier')}"
    report_with(tmp_path, f"stalled: {odd}; {others}", "outcome: failed (stall")


BETWEEN = """
import os, time, torch.distributed as dist, steptare
def work(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        sum(range(1000))
        time.sleep(0.01)
dist.init_process_group("gloo")
with steptare.Run(log_dir=os.environ["RUNS"], abort_after=4):
    work(1 + 1.5 * dist.get_rank())
    dist.barrier()
    work(4 + 0.8 * dist.get_rank())
    dist.barrier()
    work(1)
    time.sleep(600 * dist.get_rank())  # Asleep.
    dist.barrier()  # Alone.
"""


def test_outside_every_phase_only_the_time_in_one_collective_is_a_stall(tmp_path):
    (tmp_path / "job.py").write_text(BETWEEN)
    with launched([*torchrun_command(2), tmp_path / "job.py"], RUNS=str(tmp_path / "runs")) as job:
        assert job.wait(150) == 1
    asleep, alone = (f"job.py:{logged.line_of(BETWEEN, mark)}" for mark in ("Asleep.", "Alone."))
    stalled = f"rank 1 is in other at {asleep}; rank 0 waits in barrier at {alone}"
    report_with(tmp_path / "runs", stalled, "outcome: failed (stall")


TIMEOUT = """
import datetime, os, time, torch.distributed as dist, steptare
dist.init_process_group("gloo")
group = dist.new_group(timeout=datetime.timedelta(seconds=6))
with steptare.Run(log_dir=os.environ["RUNS"], stall_after=2) as run:
    for step in run.loop("train", range(9)):
        dist.barrier(group)  # Waits.
        for _ in run.loop("eval", range(600 * (step == 5 and dist.get_rank() == 0))):
            time.sleep(0.5)  # Evaluates.
"""


def test_a_rank_that_dies_of_a_wait_ended_in_a_stall_and_the_one_that_it_waited_for_is_named(tmp_path):
    (tmp_path / "job.py").write_text(TIMEOUT)
    with launched([*torchrun_command(2), tmp_path / "job.py"], RUNS=str(tmp_path / "runs")) as job:
        assert job.wait(150) == 1
    waits, evaluates = (f"job.py:{logged.line_of(TIMEOUT, mark)}" for mark in ("Waits.", "Evaluates."))
    first = logged.explained(tmp_path / "runs")["findings"][0]
    assert first["text"].endswith(f": rank 0 is in eval (step) at {evaluates}; rank 1 waits in barrier at {waits}.")


def test_a_rank_that_raises_is_named_and_not_those_that_follow(tmp_path):
    with torchrun(tmp_path, "raise") as launcher:
        assert launcher.wait(150) == 1
    report_with(tmp_path, f"ended first: rank 2, failed (ValueError: a bad batch) {at('# raise')}\n")
    assert logged.summary(tmp_path)["first_failed_rank"] == 2
    said = logged.steptare("explain", tmp_path)
    assert re.match(r"run \S+: failed\. Rank 2 ended first at global step \d+ \(ValueError: a bad batch\)\.", said)


def test_a_rank_that_is_slow_in_its_step_is_named_with_its_cost(tmp_path):
    with torchrun(tmp_path, "slow", ranks=3) as launcher:
        assert launcher.wait(150) == 0
    finding = logged.explained(tmp_path)["findings"][0]
    assert finding["code"] == "lagging_rank" and "rank 1" in finding["text"]
    assert re.search(rf"most of all at \S*hanging_job.py:{at('# slow').rpartition(':')[2]}\b", finding["text"])
    assert finding["seconds"] == pytest.approx(61 * 0.04, rel=0.25)


def test_a_hang_in_the_demo_is_named_with_its_line(tmp_path):
    demo = Path(os.environ["STEPTARE_BIN"], "examples/demo")
    line = logged.line_of((JOB.parents[2] / "examples/demo.cc").read_text(), "flags.hang_at")
    with launched(
        [demo, "--serve=0", "--hang-at=20", "--log-dir", tmp_path], STEPTARE_ABORT_AFTER="6", TMPDIR=str(tmp_path)
    ) as job:
        assert job.wait(150) == 124
    report_with(tmp_path, f"in step (backward) of train at demo.cc:{line}")


# In namespaces of its own, so that it touches no network of the machine's, and all ends with it.
ACROSS = """
set -e
unshare --net sleep 600 & other=$!
until [ "$(readlink /proc/$other/ns/net)" != "$(readlink /proc/self/ns/net)" ]; do sleep 0.05; done
ip link add near type veth peer name far netns $other
ip address add 10.77.0.1/24 dev near; ip link set near up; ip link set lo up
nsenter -t $other -n sh -c 'ip address add 10.77.0.2/24 dev far; ip link set far up; ip link set lo up'
export MASTER_ADDR=10.77.0.1 MASTER_PORT=29500 WORLD_SIZE=2
RANK=1 GLOO_SOCKET_IFNAME=far nsenter -t $other -n {job} & RANK=0 GLOO_SOCKET_IFNAME=near {job} || wait $!
"""


def test_a_link_that_is_cut_is_a_stall_in_communication(tmp_path):
    isolated = ["unshare", "--user", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child", "sh", "-c"]
    if subprocess.run([*isolated, "ip link add type veth"], capture_output=True).returncode != 0:
        pytest.skip("this machine lets no user make a network namespace with a veth pair")
    job = [
        "steptare",
        "run",
        "--log-dir",
        str(tmp_path),
        "--abort-after=14",
        "--stall-after=3",
        str(JOB),
        "cut",
        "ip link set near down",
    ]
    with launched([*isolated, ACROSS.format(job=shlex.join(job))]) as both:
        assert both.wait(150) == 124
    report_with(tmp_path, "wait in all_reduce", "the stall is in communication itself")
