"""`steptare run` as a process, beside plain `python`. Scripts that import no torch keep it quick."""

import json
import os
import re
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[3] / "examples/frameworks"
RUN = [sys.executable, "-m", "steptare", "run"]


def execute(*command, folder):
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=600, cwd=folder, env=environment
    )


def write(path, source):
    path.parent.mkdir(exist_ok=True)
    path.write_text(textwrap.dedent(source))


SURROUNDINGS = """
    import atexit, pickle, sys
    class Kept: pass
    atexit.register(lambda: print(len(pickle.dumps(Kept())) > 0))
    print(sys.argv, __name__, __file__, __spec__ and __spec__.name, sys.path[0], "torch" in sys.modules)
"""


@pytest.mark.parametrize("target", [["job/__main__.py"], ["job"], ["-m", "job"]])
def test_the_script_finds_itself_as_under_python(tmp_path, target):
    write(tmp_path / "job/__main__.py", SURROUNDINGS)
    arguments = ["--serve", "x", "--", "-h", "a b", ""]
    plain = execute(sys.executable, *target, *arguments, folder=tmp_path)
    measured = execute(*RUN, "--name", "mine", *target, *arguments, folder=tmp_path)
    assert (measured.returncode, measured.stdout) == (0, plain.stdout)
    assert measured.stderr.startswith("run mine: wall time")
    assert "no training was seen" in measured.stderr


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("sys.exit(7)", 7),
        ("sys.exit('a message')", 1),
        ("1 / 0", 1),
        ("def broken(", 1),
        ("raise KeyboardInterrupt", -signal.SIGINT),
        ("sys.stdout.close(); sys.stderr = None", 0),
        ("os.fork() and os.wait()", 0),
    ],
)
def test_the_script_ends_as_under_python_and_the_table_follows_once(tmp_path, ending, status):
    write(tmp_path / "job.py", f"import os, sys, warnings\nwarnings.simplefilter('ignore')\n{ending}\n")
    plain = execute(sys.executable, "job.py", folder=tmp_path)
    measured = execute(*RUN, "job.py", folder=tmp_path)
    assert measured.returncode == plain.returncode == status
    assert measured.stderr.startswith(plain.stderr + "run job: wall time")
    assert measured.stderr.count("wall time") == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "a command is missing"),
        (["walk"], "there is no command 'walk'"),
        (["run"], "the script to run is missing"),
        (["run", "missing.py"], "'missing.py': no such file"),
        (["run", "-m", "missing"], "no module named 'missing'"),
        (["run", "--serve", "127.0.0.1:port", "job.py"], "127.0.0.1:port"),
        (["run", "--json", "missing/out.json", "job.py"], "cannot write"),
    ],
)
def test_bad_input_is_refused_before_the_script_starts(tmp_path, arguments, message):
    write(tmp_path / "job.py", "print('started')")
    done = execute(sys.executable, "-m", "steptare", *arguments, folder=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_files_land_where_they_were_named_though_the_script_moves(tmp_path):
    write(tmp_path / "inner/job.py", "import os; os.chdir('inner')")
    execute(*RUN, "--json", "out.json", "--log-dir", "logs", "inner/job.py", folder=tmp_path)
    assert json.loads((tmp_path / "out.json").read_text())["wall_time"] > 0
    assert list((tmp_path / "logs").rglob("*.jsonl"))


def measured(tmp_path, *command):
    done = execute(*command[0], "--json", "out.json", *command[1:], folder=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "failed with" not in done.stderr
    assert done.stderr.count("wall time") == 1
    return done, json.loads((tmp_path / "out.json").read_text())


def test_the_plain_example_through_the_steptare_program(tmp_path):
    done, summary = measured(tmp_path, ["steptare", "run"], EXAMPLES / "plain_loop.py", "--epochs", "2")
    assert re.fullmatch(r"(epoch \d: validation loss \S+\n){2}", done.stdout)
    counts = [summary[key] for key in ("train_steps", "train_samples", "eval_steps", "eval_samples")]
    assert counts == [126, 2000, 20, 400]
    assert summary["train_compiles"] >= 2
    assert "inferred eval for the DataLoader loop at plain_loop.py:25: gradients are off" in done.stderr


def test_spawned_loader_workers_find_the_scripts_classes(tmp_path):
    source = """
        class Numbers(list): pass
        if __name__ == "__main__":
            import torch
            loader = torch.utils.data.DataLoader(Numbers(range(10)), 4, num_workers=1, multiprocessing_context="spawn")
            for batch in loader:
                print(batch.sum().item())
    """
    write(tmp_path / "job.py", source)
    done, summary = measured(tmp_path, RUN, "job.py")
    assert (done.stdout, summary["loop_samples"]) == ("6\n22\n17\n", 10)


def test_a_trainer_is_measured_beside_the_scripts_own_attachment(tmp_path):
    done, summary = measured(tmp_path, RUN, EXAMPLES / "hugging_face.py")
    counts = [summary[key] for key in ("train_steps", "train_samples", "train_tokens", "eval_samples")]
    assert counts == [26, 200, 3200, 40]
    assert "inferred" not in done.stderr
    assert re.search(r"run llama: .*\nsamples +200 +40 +-\n", done.stdout, re.DOTALL)


def test_lightning_is_measured_beside_the_scripts_own_callback(tmp_path):
    done, summary = measured(tmp_path, RUN, EXAMPLES / "lightning_module.py")
    assert [summary[key] for key in ("train_steps", "train_samples", "eval_samples")] == [26, 200, 40]
    assert summary["train_checkpoint_time"] > 0
    assert re.search(r"run Regression: .*\nsamples +200 +16 +40 +-\n", done.stdout, re.DOTALL)


@pytest.mark.parametrize("strategy", ["ddp", "ddp_fork"])
def test_each_rank_that_lightning_starts_counts_its_own_batches(tmp_path, strategy):
    source = f"""
        import lightning.pytorch as lightning, torch
        class Module(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(3, 1)
            def training_step(self, batch):
                return self.layer(batch).sum()
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), lr=0.1)
        trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="{strategy}", max_epochs=1, barebones=True)
        trainer.fit(Module(), torch.utils.data.DataLoader(torch.ones(20, 3), batch_size=4))
    """
    write(tmp_path / "job.py", source)
    _, summary = measured(tmp_path, RUN, "--log-dir", "logs", "job.py")
    assert (summary["train_steps"], summary["train_samples"]) == (3, 10)
    report = execute("steptare", "report", "logs", "--json", folder=tmp_path)
    assert json.loads(report.stdout)["train_samples"] == 20, report.stderr
