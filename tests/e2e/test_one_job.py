"""A job is the same live and from its logs, in every view; and it has all its ranks' and workers' work."""

import html
import json
import os
import re
import signal
import subprocess
import sys

import logged
import pytest
from servers import TORCHRUN, get, running, service, wait_for

JOB = """
import contextlib, multiprocessing, os, sys, time, steptare
kind, rank = sys.argv[1], int(os.environ.get("RANK", 0))
def train(run, wait):
    for step in run.loop("train", (wait(0.02) or step for step in range(20))):
        if step == 10:
            with run.compiling() if rank == int(kind == "ranks") else contextlib.nullcontext():
                wait(6 if kind != "workers" else 0.1)
        wait(0.01)
        run.add(samples=32)
if kind == "ranks":
    import torch.distributed
clock = steptare.ManualClock()
with contextlib.suppress(ZeroDivisionError):
    with steptare.Run("job", serve="127.0.0.1:0", clock=None if kind == "workers" else clock) as run:
        if kind == "workers":
            with multiprocessing.get_context("fork").Pool(2) as pool:
                pool.map(exec, ["import __main__ as m; m.train(m.steptare.current_run(), m.time.sleep)"] * 3, 1)
        else:
            train(run, clock.advance)
        1 / (kind != "fails")
if rank == 0:
    print(run.address, flush=True)
    while not os.path.exists("seen"):
        time.sleep(0.05)
"""


def views(url, query=""):
    (run,) = json.loads(get(f"{url}/api/runs"))
    page = get(f"{url}/{query and query + run['id']}")
    top = logged.steptare("top", url, "--once").replace(run["id"], "job")
    wanted = r"steptare_(world_)?((samples|steps|net_seconds)_total|finding_seconds){(?!.*rank=.[^0])"
    return {
        **{key: value for key, value in run.items() if key not in ("id", "start_unix", "updated_unix")},
        "cards": re.search(r'id="cards".*?<section', page, re.S)[0],
        "table": html.unescape(re.search(r'id="The%20account".*?<pre.*?>(.*?)</pre>', page, re.S)[1]),
        "top": top.split(),
        "metrics": sorted(
            line.replace(run["id"], "job") for line in get(f"{url}/metrics").splitlines() if re.match(wanted, line)
        ),
    }


@pytest.mark.parametrize("kind", ["finishes", "fails", "ranks", "workers"])
def test_figures_state_and_findings_are_equal_live_and_from_the_logs(tmp_path, kind):
    (tmp_path / "job.py").write_text(JOB)
    watched = ["steptare", "run", "--json=closing.json"]
    command = {"ranks": TORCHRUN, "fails": [sys.executable]}.get(kind, watched)
    options = {"cwd": tmp_path, "env": os.environ | {"STEPTARE_LOG_DIR": "runs"}, "text": True}
    with running([*command, "job.py", kind], stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as job:
        live = views(f"http://{job.stdout.readline().strip()}")
        (tmp_path / "seen").touch()
        closing = job.communicate(timeout=60)[1]
    with service(tmp_path / "runs") as url:
        from_logs = views(url, "?run=")
    if kind == "workers":
        # The starter's own series have no work, and the service gives the sum in their place.
        for each in (live, from_logs):
            each["metrics"] = [line for line in each["metrics"] if "_world_" in line and "train" in line]
    assert live == from_logs and live["metrics"] and live["findings"]
    assert live["summary"]["train_samples"] == 640 * {"ranks": 2, "workers": 3}.get(kind, 1)
    assert live["summary"] == logged.summary(tmp_path / "runs")
    assert logged.steptare("report", tmp_path / "runs").startswith(live["table"])
    if command is watched:
        assert live["table"] in closing and json.loads((tmp_path / "closing.json").read_text()) == live["summary"]
    if kind == "ranks":
        assert live["rate"] == pytest.approx(64 / 0.03) and not live["in_doubt"]


def test_a_rank_that_cannot_be_merged_is_marked_and_nothing_is_said_or_waited_for(tmp_path):
    source = """if True:
        import steptare
        with steptare.Run(rank=0, world_size=2) as run:
            for _ in run.loop("train", range(3)):
                run.add(samples=1)
        print(run.summary()["train_samples_per_second_doubt"], run.world_summary())
    """
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("1.0 None\n", "")


HOGWILD = """
import multiprocessing, os, time, steptare
def train():
    run = steptare.current_run()
    for step in run.loop("train", range(11)):
        if step == 10:
            os.write(1, b".")
            time.sleep(600)
        run.add(samples=4)
workers = [multiprocessing.get_context("fork").Process(target=train) for _ in range(2)]
[each.start() for each in workers]
[each.join() for each in workers]
"""


def test_sigterm_keeps_the_work_of_workers_and_leaves_no_folder(tmp_path):
    (tmp_path / "job.py").write_text(HOGWILD)
    (tmp_path / "tmp").mkdir()
    options = {"cwd": tmp_path, "env": os.environ | {"TMPDIR": str(tmp_path / "tmp")}, "start_new_session": True}
    with running(
        ["steptare", "run", "--json=end.json", "--log-dir=off", "job.py"], stdout=subprocess.PIPE, **options
    ) as job:
        assert job.stdout.read(2) == b".."
        wait_for(lambda: len(list(tmp_path.glob("tmp/*/*.jsonl"))) == 2)
        os.killpg(job.pid, signal.SIGTERM)
        assert job.wait(60) == -signal.SIGTERM
    end = json.loads((tmp_path / "end.json").read_text())
    assert [end[key] for key in ("train_samples", "workers_summed", "outcome_terminated")] == [80, 2, 1]
    assert list((tmp_path / "tmp").iterdir()) == []


def test_compare_pools_only_runs_of_the_same_modules(tmp_path):
    (tmp_path / "job.py").write_text(
        "import model, os, steptare\n"
        "with steptare.Run(log_dir=os.environ['SIDE'], clock=(clock := steptare.ManualClock())) as run:\n"
        "    for _ in run.loop('train', range(3)): clock.advance(model.SECONDS)\n"
    )
    for side, seconds in [("base", 1), ("new", 1), ("new", 0.5), ("new", 0.5)]:
        (tmp_path / "model.py").write_text(f"SECONDS = {seconds}")
        subprocess.run([sys.executable, "-B", "job.py"], cwd=tmp_path, env=os.environ | {"SIDE": side}, check=True)
    result = json.loads(logged.steptare("compare", tmp_path / "base", tmp_path / "new", "--json"))
    assert result["new_rates"] == [2, 2] and list(result["setup_differences"]) == ["code"]


def test_a_script_that_is_rank_0_of_its_own_workers_is_merged_with_them(tmp_path):
    (tmp_path / "job.py").write_text("""if True:
        import multiprocessing, os, torch, torch.distributed as dist
        def train(rank):
            dist.init_process_group("gloo", f"file://{os.getcwd()}/meet", rank=rank, world_size=2)
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 1))
            optimizer = torch.optim.SGD(model.parameters())
            for _ in range(5):
                model(torch.ones(4, 3)).sum().backward()
                optimizer.step()
        (worker := multiprocessing.get_context("fork").Process(target=train, args=(1,))).start()
        train(0)
        worker.join()
    """)
    command = ["steptare", "run", "--log-dir=runs", "--json=end.json", "job.py"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, check=True, timeout=120)
    for summary in (json.loads((tmp_path / "end.json").read_text()), logged.summary(tmp_path / "runs")):
        assert [summary[key] for key in ("train_steps", "train_samples", "world_size")] == [5, 40, 2]


def test_a_run_id_joins_attempts_that_show_no_step_and_a_bad_one_is_refused(tmp_path):
    (tmp_path / "job.py").write_text("import steptare\nlist(steptare.current_run().loop('train', range(3)))\n1 / 0")

    def attempt(*options, **variables):
        command = ["steptare", "run", "--log-dir=runs", *options, "job.py"]
        return subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)

    attempt()
    told = re.search(r"STEPTARE_RUN_ID set to (\S+)", logged.steptare("report", tmp_path / "runs"))[1]
    attempt(STEPTARE_RUN_ID=told)
    attempt("--run-id", told)
    assert [logged.summary(tmp_path / "runs")[key] for key in ("attempts", "train_steps")] == [3, 9]
    refused = attempt("--run-id", "x" * 129)
    assert refused.returncode == 2 and "at most 128 bytes" in refused.stderr
