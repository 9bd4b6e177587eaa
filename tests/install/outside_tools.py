"""Launchers, notebooks and trackers that need an environment of their own. `./dev check-install` runs this in it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import logged
import pytest
import stopwatch_job
from stopwatch_job import agrees, truths


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = {
        "XDG_STATE_HOME": tmp_path,
        "HOME": tmp_path,
        "OMP_NUM_THREADS": 1,
        "STEPTARE_PYTHON": sys.executable,
        "PYTHONPATH": f"{os.environ['PYTHONPATH']}:{Path(stopwatch_job.__file__).parent}",
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))


def execute(*words):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "steptare] [warning" not in done.stderr, done.stderr
    return done


def summaries(said):
    return [json.loads(logged.steptare("report", "--json", "--run", id)) for id in re.findall(r"--run (\S+)", said)]


def test_each_job_of_submitits_local_executor_is_a_run():
    Path("submit.py").write_text(
        "import json, submitit, stopwatch_job\n"
        "executor = submitit.LocalExecutor('jobs')\n"
        "executor.update_parameters(timeout_min=5)\n"
        "for job in [executor.submit(stopwatch_job.train, steps) for steps in (40, 50)]:\n"
        "    print(json.dumps(job.result()))\n"
    )
    done = execute("steptare", "run", "submit.py")
    found = sorted(summaries(done.stderr), key=lambda each: each["train_steps"])
    for summary, truth in zip(found, truths(done.stdout), strict=True):
        agrees(summary, [truth])


def test_each_trial_of_hydras_multirun_is_a_run():
    Path("sweep.py").write_text(
        "import hydra, stopwatch_job\n"
        "@hydra.main(version_base=None)\n"
        "def main(config):\n"
        "    stopwatch_job.train(config.steps, config.batch)\n"
        "main()\n"
    )
    done = execute("steptare", "run", "sweep.py", "-m", "+steps=30,40", "+batch=4,8", "hydra.job.chdir=true")
    assert len(truths(done.stdout)) == 4
    for summary, truth in zip(summaries(done.stderr), truths(done.stdout), strict=True):
        agrees(summary, [truth])


def test_a_cell_of_a_real_kernel_ends_with_its_table_and_keeps_its_result_and_error():
    from jupyter_client.manager import start_new_kernel

    kernel, client = start_new_kernel()

    def cell(code):
        shown = []
        reply = client.execute_interactive(code, output_hook=lambda message: shown.append(message["content"]))
        return reply["content"], "".join(
            each.get("text") or each.get("data", {}).get("text/plain", "") for each in shown
        )

    loop = "for x in torch.ones(30, 8, 4):\n    model(x).sum().backward()\n    time.sleep(0.04)\n    optimizer.step()\n"
    try:
        cell("import time, torch\nmodel = torch.nn.Linear(4, 1)\noptimizer = torch.optim.SGD(model.parameters())")
        cell("%load_ext steptare")
        reply, text = cell(f"%%steptare --name cell\nbegan = time.perf_counter()\n{loop}time.perf_counter() - began")
        seconds, table = re.fullmatch(r"([\d.]+)(train ran at .*)", text, re.S).groups()
        assert reply["status"] == "ok"
        agrees(*summaries(table), [{"steps": 30, "samples": 240, "seconds": float(seconds)}])
        assert cell(loop)[1] == ""
        reply, text = cell(f"%%steptare\n{loop}1 / 0")
        assert reply["ename"] == "ZeroDivisionError" and "outcome: failed (ZeroDivisionError" in text
        assert summaries(text)[0]["train_steps"] == 30
        assert cell("%%steptare --no-such\n1")[0]["ename"] == "UsageError"
        assert cell("%%steptare --ranks-per-batch 2\n1")[0]["status"] == "ok"
        assert cell("import os; assert 'STEPTARE_RANKS_PER_BATCH' not in os.environ")[0]["status"] == "ok"
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)


PLAIN = """
import time, mlflow, torch, wandb
from torch.utils.tensorboard import SummaryWriter
mlflow.set_tracking_uri("file:mlruns")
writer, _, _ = SummaryWriter("board"), wandb.init(), mlflow.start_run()
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters())
for step, x in enumerate(torch.utils.data.DataLoader(torch.ones(480, 4), 8)):
    model(x).sum().backward()
    time.sleep(0.05)
    optimizer.step()
    writer.add_scalar("loss", step / 2, step)
    mlflow.log_metric("loss", step / 2, step)
    wandb.log({"loss": step / 2}) if step < 30 else wandb.log({"loss": step / 2}, step=2 * step)
writer.close(), wandb.finish(), mlflow.end_run()
"""
LIGHTNING = """
import time, lightning, torch
from lightning.pytorch import loggers
class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
    def training_step(self, x, step):
        time.sleep(0.05)
        self.log("loss", step / 2)
        return self.layer(x).sum()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())
all = [loggers.TensorBoardLogger("board", "", ""), loggers.WandbLogger()]
all.append(loggers.MLFlowLogger(tracking_uri="file:mlruns"))
trainer = lightning.Trainer(max_epochs=1, logger=all, log_every_n_steps=1, enable_checkpointing=False)
trainer.fit(Module(), torch.utils.data.DataLoader(torch.ones(480, 4), 8))
all[1].experiment.finish()
"""


def in_tensorboard(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(folder)).Reload()
    return {tag: [(each.step, each.value) for each in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def in_mlflow(folder):
    from mlflow import MlflowClient

    client = MlflowClient(f"file:{folder.resolve()}")
    [run] = client.search_runs([each.experiment_id for each in client.search_experiments()])
    assert run.info.status == "FINISHED"
    history = {key: client.get_metric_history(run.info.run_id, key) for key in run.data.metrics}
    return {key: [(each.step, each.value) for each in values] for key, values in history.items()}


def rows_of_wandb(folder):
    from wandb.proto.wandb_internal_pb2 import Record
    from wandb.sdk.internal.datastore import DataStore

    [path] = folder.glob("offline-run-*/*.wandb")
    store, rows = DataStore(), []
    store.open_for_scan(str(path))
    while (data := store.scan_data()) is not None:
        if (record := Record.FromString(data)).HasField("history"):
            row = {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in record.history.item}
            rows.append({key: value for key, value in row.items() if key not in ("_runtime", "_timestamp")})
    return rows


def own(values):
    return {key: value for key, value in values.items() if not key.startswith("steptare/")}


@pytest.mark.parametrize("source", [PLAIN, LIGHTNING], ids=["plain", "lightning"])
def test_the_trackers_read_our_figures_back_beside_the_jobs_own_rows(source, monkeypatch):
    ours = ["steptare", "run", "--trackers", "--tensorboard=ours", "--price-per-hour=3", "--json=summary.json"]
    for folder, command in [("alone", [sys.executable]), ("watched", ours)]:
        Path(folder).mkdir()
        Path(folder, "job.py").write_text(source)
        with monkeypatch.context() as inside:
            inside.chdir(folder)
            execute(*command, "job.py")
    summary = json.loads(Path("watched/summary.json").read_text())
    keys = ["train_samples_per_second", "train_gross_samples_per_second", "train_data_wait_time"]
    for read, folder in [(in_tensorboard, "board"), (in_mlflow, "mlruns"), (in_tensorboard, "ours")]:
        watched = read(Path("watched", folder))
        assert own(watched) == ({} if folder == "ours" else read(Path("alone", folder)))
        assert {"steptare/cost", "steptare/train_jit_compilation_time"} <= watched.keys()
        for key in keys:
            points = watched[f"steptare/{key}"]
            assert len(points) >= 3 and points[-1] == (60, pytest.approx(summary[key], rel=0.05)), (folder, key)
    rows = rows_of_wandb(Path("watched/wandb"))
    assert list(map(own, rows)) == rows_of_wandb(Path("alone/wandb")) and len(rows) == 60
    with_ours = [row for row in rows if "steptare/global_step" in row]
    assert len(with_ours) >= 3
    assert with_ours[-1][f"steptare/{keys[0]}"] == pytest.approx(summary[keys[0]], rel=0.2)


def test_no_tracker_is_started_for_a_job_that_has_none_open():
    Path("job.py").write_text("import mlflow, wandb, stopwatch_job\nstopwatch_job.train()\nassert wandb.run is None")
    execute("steptare", "run", "--trackers", "--log-dir=off", "job.py")
    assert not [path for name in ("wandb", "mlruns", "mlflow.db", "runs") for path in Path().glob(name)]
