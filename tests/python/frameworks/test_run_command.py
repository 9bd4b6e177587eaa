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
from servers import TORCHRUN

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
    assert "\nrun mine: wall time" in measured.stderr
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
    assert measured.stderr.startswith(plain.stderr + "steptare: no training was seen")
    assert measured.stderr.count(": wall time") == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "a command is missing"),
        (["walk"], "there is no command 'walk'"),
        (["run"], "the command or script to run is missing"),
        (["run", "missing.py"], "'missing.py': no such file"),
        (["run", "-m", "missing"], "no module named 'missing'"),
        (["run", "--serve", "127.0.0.1:port", "job.py"], "127.0.0.1:port"),
        (["run", "--samples-per-step", "nan", "job.py"], "'nan' is not a number above zero"),
        (["run", "--total-steps", "1.5", "job.py"], "'1.5' is not a whole number above zero"),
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
    assert done.stderr.count(": wall time") == 1
    return done, json.loads((tmp_path / "out.json").read_text())


def test_the_plain_example_through_the_steptare_program(tmp_path):
    done, summary = measured(tmp_path, ["steptare", "run"], EXAMPLES / "plain_loop.py", "--epochs", "2")
    assert re.fullmatch(r"(epoch \d: validation loss \S+\n){2}", done.stdout)
    counts = [summary[key] for key in ("train_steps", "train_samples", "eval_steps", "eval_samples")]
    assert counts == [126, 2000, 20, 400]
    assert summary["train_compiles"] >= 2
    assert "In doubt" not in done.stderr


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


def test_a_trainer_with_the_scripts_own_attachment_has_one_account(tmp_path):
    done, summary = measured(tmp_path, RUN, EXAMPLES / "hugging_face.py")
    counts = [summary[key] for key in ("train_steps", "train_samples", "train_tokens", "eval_samples")]
    assert counts == [26, 200, 3200, 40]
    assert re.search(r"run llama: .*\nsamples +200 +40 +-\n", done.stdout, re.DOTALL)


def test_lightning_with_the_scripts_own_callback_has_one_account(tmp_path):
    done, summary = measured(tmp_path, RUN, EXAMPLES / "lightning_module.py")
    assert [summary[key] for key in ("train_steps", "train_samples", "eval_samples")] == [26, 200, 40]
    assert summary["train_checkpoint_time"] > 0
    assert re.search(r"run Regression: .*\nsamples +200 +16 +40 +-\n", done.stdout, re.DOTALL)


@pytest.mark.parametrize("strategy", ["ddp", "ddp_fork", "ddp_spawn"])
def test_the_ranks_that_lightning_starts_make_one_job(tmp_path, strategy):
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
        if __name__ == "__main__":
            options = dict(accelerator="cpu", devices=2, max_epochs=1, barebones=True)
            trainer = lightning.Trainer(strategy="{strategy}", **options)
            trainer.fit(Module(), torch.utils.data.DataLoader(torch.ones(20, 3), batch_size=4))
    """
    write(tmp_path / "job.py", source)
    _, summary = measured(tmp_path, RUN, "--log-dir", "logs", "job.py")
    assert (summary["train_steps"], summary["train_samples"]) == (3, 20)
    report = execute("steptare", "report", "logs", "--json", folder=tmp_path)
    assert json.loads(report.stdout)["train_samples"] == 20, report.stderr


TRAINING = """
    import os, sys, torch
    def train(rank, meeting=None):
        model = torch.nn.Linear(3, 1)
        if meeting:
            torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=2)
            model = torch.nn.parallel.DistributedDataParallel(model)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        workers = dict(num_workers=1, multiprocessing_context="fork") if rank else {}
        for batch in torch.utils.data.DataLoader(torch.ones(20, 3), 4, **workers):
            model(batch).sum().backward()
            optimizer.step()
"""


def reported(tmp_path, *options):
    done = execute("steptare", "report", "logs", *options, folder=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize("launcher", ["spawn", "torchrun"])
def test_the_table_the_json_and_the_logs_are_the_whole_jobs(tmp_path, launcher):
    start = {
        "spawn": "torch.multiprocessing.spawn(train, (f'file://{os.getcwd()}/meet',), 2)",
        "torchrun": "train(int(os.environ['RANK']), 'env://')",
    }
    write(tmp_path / "job.py", f"{TRAINING}\n    if __name__ == '__main__': {start[launcher]}")
    done, summary = measured(
        tmp_path, RUN if launcher == "spawn" else [*TORCHRUN, *RUN[1:]], "--log-dir", "logs", "job.py"
    )
    assert [summary[key] for key in ("train_steps", "train_samples", "world_size")] == [5, 40, 2]
    assert "all ranks of run job" in done.stderr and "lockstep" not in done.stderr
    logged = json.loads(reported(tmp_path, "--json"))
    assert (logged["train_samples"], "attempts" in logged) == (40, False)


@pytest.mark.parametrize(
    "start",
    [
        "[(each.start(), each.join()) for each in [forking.Process(target=train, args=(0,)) for _ in range(3)]]",
        "with forking.Pool(2) as pool: pool.map(train, [0, 0, 0])",
    ],
)
def test_workers_that_are_not_in_lockstep_are_summed_and_said_to_be(tmp_path, start):
    write(tmp_path / "job.py", f"{TRAINING}\n    forking = torch.multiprocessing.get_context('fork')\n    {start}")
    done, summary = measured(tmp_path, RUN, "--log-dir", "logs", "job.py")
    assert [summary[key] for key in ("train_steps", "train_samples", "workers_summed")] == [15, 60, 3]
    assert "3 workers were not in lockstep" in done.stderr and "3 workers were not in lockstep" in reported(tmp_path)
    assert json.loads(reported(tmp_path, "--json"))["train_samples_per_second"] == summary["train_samples_per_second"]


def test_a_script_keeps_its_log_when_a_worker_evaluates(tmp_path):
    more = """
    train(0)
    torch.save({}, "state.pt")
    (worker := torch.multiprocessing.get_context("fork").Process(target=train, args=(0,))).start()
    worker.join()
    """
    write(tmp_path / "job.py", TRAINING + more)
    _, summary = measured(tmp_path, RUN, "--log-dir", "logs", "job.py")
    assert summary == json.loads(reported(tmp_path, "--json")) and summary["train_steps"] == 10
    assert '"category":"checkpoint"' in next((tmp_path / "logs").glob("job.*.rank0.jsonl")).read_text()


def test_a_mark_is_in_the_log_and_all_that_is_made_of_it(tmp_path):
    source = """
        import torch
        model = torch.nn.Linear(3, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(3):
            (model(torch.ones(2, 3)) * model(torch.ones(2, 3))).sum().backward()
            optimizer.step()
    """
    write(tmp_path / "job.py", source)
    options = (
        "--log-dir",
        "logs",
        "--textfile",
        "job.prom",
        "--progress",
        "--serve",
        "127.0.0.1:0",
        "--total-steps=9",
    )
    done, summary = measured(tmp_path, RUN, *options, "job.py")
    assert summary["train_samples_per_second_doubt"] == 1
    assert re.match(r"steptare: serving http://127.0.0.1:\d+/metrics and the page at \S+/\n", done.stderr)
    assert re.search(r"step 3/9 \| \?\S+ samples/s net", done.stderr)
    assert json.loads(reported(tmp_path, "--json"))["train_samples_per_second_doubt"] == 1
    compared = execute("steptare", "compare", "logs", "logs", folder=tmp_path).stderr
    for text in (done.stderr, reported(tmp_path), reported(tmp_path, "--html", "-"), compared):
        assert "In doubt, train_samples: several inputs" in text
    assert 'figure="samples",guess="several inputs' in (tmp_path / "job.prom").read_text()
    assert measured(tmp_path, RUN, "--tokens-per-step=7", "job.py")[1]["train_tokens"] == 21


def test_a_scripts_own_run_gets_the_commands_exporters_and_there_is_one_run(tmp_path):
    source = """
        import steptare
        with steptare.Run("mine", log_dir="own") as run:
            for _ in run.loop("train", range(3)):
                run.add(samples=2)
    """
    write(tmp_path / "job.py", source)
    done, summary = measured(tmp_path, RUN, "--log-dir", "logs", "job.py")
    assert summary["train_samples"] == 6 and re.findall(r"^run (\w+):", done.stderr, re.M) == ["mine"]
    # The command's own run had begun a log. That stays, and readers pass over it.
    assert [len(list((tmp_path / folder).iterdir())) for folder in ("logs", "own")] == [2, 1]
    assert json.loads(reported(tmp_path, "--json"))["train_samples"] == 6


def test_watching_changes_no_graph_result_random_number_pickle_trace_or_warning(tmp_path):
    source = """
        import pickle, random, sys, warnings, torch
        from steptare import current_run
        from torch._dynamo.utils import counters
        warnings.simplefilter("error", UserWarning)
        torch.manual_seed(0), random.seed(0)
        graphs, lines, starts = [], [], []
        def backend(graph, inputs):
            graphs.append(graph.code)
            return graph.forward
        model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Dropout(), torch.nn.Linear(3, 1))
        optimizer = torch.optim.Adam(model.parameters())
        whole = torch.compile(model, backend=backend, fullgraph=True)
        @torch.compile(backend=backend)
        def step(batch):
            model(batch).sum().backward()
            current_run().add(tokens=1)
            optimizer.step()
        loader = torch.utils.data.DataLoader(torch.randn(8, 3), 4, shuffle=True)
        for batch in loader:
            step(batch)
            whole(batch + 1).sum().backward()
            optimizer.step()
        # As a debugger and a coverage tool watch.
        for tool in range(6):
            sys.monitoring.use_tool_id(tool, "theirs")
        start, call = sys.monitoring.events.PY_START, torch.nn.Module._wrapped_call_impl.__code__
        sys.monitoring.register_callback(1, start, lambda code, at: starts.append(code.co_name))
        sys.monitoring.set_local_events(1, call, start)
        sys.settrace(lambda frame, *_: lines.append(frame.f_back.f_code.co_name) if frame.f_code is call else None)
        model(batch).sum().backward()
        sys.settrace(None)
        optimizer.step()
        print(graphs, lines, starts, counters["frames"], counters["stats"], len(counters["graph_break"]))
        print([each.tolist() for each in model.parameters()], torch.rand(1).item(), random.random(), type(iter(loader)))
        print([sorted(vars(each)) for each in (model, optimizer, loader)])
        print(b"steptare" in pickle.dumps((model, optimizer, loader)))
    """
    write(tmp_path / "job.py", source)
    plain = execute(sys.executable, "job.py", folder=tmp_path)
    done, summary = measured(tmp_path, RUN, "job.py")
    assert (plain.returncode, done.stdout) == (0, plain.stdout)
    assert (summary["train_steps"], summary["train_tokens"]) == (5, 2)
