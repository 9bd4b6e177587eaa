"""Lines of real jobs. Each planted cause takes most of its job, so no test rests on how long anything takes."""

import json
import os
import re
import subprocess
import textwrap
import time

import pytest
import steptare
import torch

LOOP = """
import threading, time, torch
def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end: sum(range(300))  # spin
class Rows(torch.utils.data.Dataset):
    def __len__(self): return ROWS
    def __getitem__(self, index): return load() or torch.ones(4)
class Net(torch.nn.Linear):
    def forward(self, x): return inside() or super().forward(x)
load = inside = after = lambda: None
ROWS, EPOCHS, options, net = 80, 1, {}, Net(4, 1)
optimizer = torch.optim.SGD(net.parameters(), 0.001)
PLANTED
loader = torch.utils.data.DataLoader(Rows(), **options)
for epoch in range(EPOCHS):
    for x in loader:
        net(x).sum().backward()
        optimizer.step()
        after()
"""


def steptare_says(folder, *words):
    done = subprocess.run(["steptare", *words], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr * (words[0] == "run")


class Job:
    def __init__(self, folder, planted, *options, logs="runs", name="job.py"):
        self.folder, self.source = folder, LOOP.replace("PLANTED", textwrap.dedent(planted))
        (folder / name).write_text(self.source)
        self.output = steptare_says(folder, "run", "--log-dir", logs, *options, name)
        explained = json.loads(steptare_says(folder, "explain", "--json", logs))
        self.lines = [each for each in explained["lines"] if each["prefix"] == "train"]
        # Other tests share the cores.
        self.findings = [each for each in explained["findings"] if each["code"] not in ("cpu_contention", "slowdown")]

    def line(self, comment):
        return next(i for i, text in enumerate(self.source.splitlines(), 1) if text.endswith(f"# {comment}"))


@pytest.mark.parametrize(
    ("planted", "where", "code", "words"),
    [
        ("def after(): time.sleep(0.02)  # here", ("step", "rest", False), "hot_code", "and waits"),
        ("def inside(): sum(range(2_000_000))  # here", ("step", "forward", False), "hot_code", "goes to Python"),
        ("def load(): time.sleep(0.02)  # here", ("data_wait", "", False), "data_wait", "in load"),
        *[
            (
                f"""
                def load(): time.sleep(0.04)  # here
                options = dict(num_workers=2, multiprocessing_context="{start}")
                if __name__ != "__main__": EPOCHS = 0
                ROWS = 300
                """,
                ("data_wait", "", True),
                "data_wait",
                "in load, in a worker",
            )
            for start in ("fork", "spawn")
        ],
    ],
    ids=["logger", "forward", "dataset", "forked worker", "spawned worker"],
)
def test_a_planted_line_is_the_first_line_and_is_in_its_finding(tmp_path, planted, where, code, words):
    job = Job(tmp_path, planted)
    top = next(each for each in job.lines if "import" not in each["calls"] and each["function"] != "<module>")
    assert (top["file"], top["line"]) == ("job.py", job.line("here"))
    assert (top["category"], top["part"], top["in_worker"]) == where
    (text,) = (each["text"] for each in job.findings if each["code"] == code)
    assert f"job.py:{top['line']} " in text and words in text and f"job.py:{top['line']} " in job.output


def test_a_thread_that_holds_the_gil_is_named_in_place_of_the_loop(tmp_path):
    # On a busy host the loop would take the GIL back before the thread has a core. So it waits for the thread.
    planted = """
        import sys
        sys.setswitchinterval(10)
        asked, began = threading.Semaphore(0), threading.Semaphore(0)
        def serve():
            while asked.acquire(): began.release(); spin(0.03)
        def load(): asked.release(); began.acquire()
        after = load
        threading.Thread(target=serve, daemon=True).start()
    """
    job = Job(tmp_path, planted)
    first, *others = job.findings
    assert "holds the GIL" in first["text"] and f"job.py:{job.line('spin')} in spin" in first["text"]
    assert not any("in spin" in each["text"] for each in others)


def test_an_average_of_the_weights_is_named_and_the_same_arithmetic_in_the_model_is_not(tmp_path):
    work = "big = torch.ones(2_000_000); torch.set_num_threads(1)\ndef {}():\n    for _ in range(8): big.cos_()  # here"
    job = Job(tmp_path, work.format("after"))
    assert f"job.py:{job.line('here')} in after" in job.findings[0]["text"]
    assert Job(tmp_path, work.format("inside"), logs="healthy").findings == []


def test_start_up_and_what_follows_the_loop_are_outside_every_phase(tmp_path):
    (tmp_path / "job.py").write_text(source := LOOP.replace("PLANTED", "time.sleep(1)") + "time.sleep(1)\n")
    steptare_says(tmp_path, "run", "--log-dir=runs", "job.py")
    sleeps = {number for number, text in enumerate(source.splitlines(), 1) if text == "time.sleep(1)"}
    lines = [each for each in json.loads(steptare_says(tmp_path, "lines", "--json", "runs")) if each["line"] in sleeps]
    assert {each["line"] for each in lines if each["prefix"] == "none"} == sleeps
    assert sum(each["seconds"] for each in lines if each["prefix"] == "train") < 0.3


def test_a_final_hang_is_charged_to_its_line_and_takes_no_time_of_earlier_steps(tmp_path):
    planted = """
    import os
    calls = iter(range(ROWS))
    def load():
        if next(calls) < 60: return spin(0.01)
        threading.Timer(2, os.kill, (os.getpid(), 15)).start()
        threading.Event().wait()  # hang
    """
    source = LOOP.replace("PLANTED", textwrap.dedent(planted))
    (tmp_path / "job.py").write_text(source)
    assert subprocess.run(["steptare", "run", "--log-dir", "runs", "job.py"], cwd=tmp_path).returncode == -15
    lines = json.loads(steptare_says(tmp_path, "lines", "--json", "runs"))
    hang = [each for each in lines if source.splitlines()[each["line"] - 1].endswith("# hang")]
    assert [each["prefix"] for each in hang] == ["none"]
    assert hang[0]["seconds"] > 1


def test_a_wait_at_each_epochs_start_asks_for_no_more_workers(tmp_path):
    planted = """
        ROWS, EPOCHS = 20, 5
        options = dict(num_workers=1, multiprocessing_context="fork", worker_init_fn=lambda _: time.sleep(0.4))
    """
    (finding,) = (each for each in Job(tmp_path, planted).findings if each["code"] == "data_wait")
    assert "each of its 5 passes" in finding["text"] and finding["advice"].endswith("persistent_workers=True.")


@pytest.mark.parametrize(
    ("planted", "words"),
    [
        ("torch.autograd.set_detect_anomaly(True)", ["anomaly detection"]),
        ("torch.autograd.set_detect_anomaly(True); after = lambda: torch.autograd.set_detect_anomaly(False)", []),
        ("import tracemalloc, cProfile; tracemalloc.start(); cProfile.Profile().enable()", ["tracemalloc", "profiler"]),
    ],
)
def test_a_slow_mode_is_named_while_it_stays_on(tmp_path, planted, words):
    texts = [each["text"] for each in Job(tmp_path, planted).findings if each["code"] == "setting"]
    assert len(texts) == len(words) and all(word in text for word, text in zip(words, texts, strict=True))


def test_compare_the_folded_stacks_and_the_report_have_the_line_whatever_its_files_name(tmp_path):
    name = "a;b <i> 数.py"
    Job(tmp_path, "def inside(): time.sleep(0.005)", logs="base", name=name)
    job = Job(tmp_path, "def inside(): time.sleep(0.005)\ndef after(): time.sleep(0.03)  # here", name=name)
    line = f"{name}:{job.line('here')}"
    assert f"The line that changed most is {line} in after." in steptare_says(tmp_path, "compare", "base", "runs")
    folded = steptare_says(tmp_path, "lines", "runs", "-o", "-").splitlines()
    heaviest = max((each for each in folded if each.startswith("train;")), key=lambda each: int(each.split()[-1]))
    assert heaviest.startswith("train;step;rest;") and f";after ({line.replace(';', ',')});[waits] " in heaviest
    page = steptare_says(tmp_path, "report", "runs", "--html", "-")
    assert "Flame graph of train" in page and "b &#60;i&#62; 数.py" in page and "b <i> 数" not in page


def test_a_run_gives_its_lines_while_it_runs_and_none_unless_they_are_watched():
    with steptare.Run() as run, steptare.Run(watch=["parts"]) as blind:
        for _ in run.loop("train", range(6000)):
            time.sleep(0.01)
            if lines := [each for each in run.lines() if each.seconds > 0.2]:
                break
    assert (lines[0].prefix, lines[0].category, os.path.basename(lines[0].file)) == ("train", "step", "test_lines.py")
    assert sum(each.seconds for each in run.lines()) <= run.snapshot().wall and blind.lines() == []


class Uneven(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.small, self.large = torch.nn.Linear(4, 1024), torch.nn.Sequential(torch.nn.Linear(1024, 2048))

    def forward(self, x):
        return self.large(self.small(x))


def train(run, model, steps, each=lambda step: None):
    optimizer = torch.optim.SGD(model.parameters(), 1e-6)
    for step in run.loop("train", range(steps)):
        each(step)
        model(torch.ones(512, 4))[0, 0].backward()
        optimizer.step()
    return run.snapshot()


def test_a_profile_names_the_costliest_module_with_its_backward_and_is_tare():
    with steptare.Run() as run:
        now = train(run, Uneven(), 8, lambda step: step == 1 and run.profile(steps=3))
    for times in (now.modules_forward, now.modules_backward):
        assert max(times, key=times.get) == "large.0 (Linear)"
    assert max(now.operators, key=now.operators.get) in ("aten::mm", "aten::addmm") and not now.kernels
    assert 0 < now.profiling <= now.prefixes["train"].time["prepare"] and not torch.autograd._profiler_enabled()


@pytest.mark.parametrize("first", ["ours", "theirs", "theirs, warming up"])
def test_a_profile_gives_way_to_the_jobs_own(first, capfd):
    schedule = torch.profiler.schedule(wait=0, warmup=4, active=3) if "warming" in first else None
    theirs = torch.profiler.profile(schedule=schedule)

    def each(step):
        if step == 1:
            run.profile(steps=50)
        if step == (4 if first == "ours" else 0):
            theirs.start()
        elif schedule:
            theirs.step()

    with steptare.Run() as run:
        now = train(run, Uneven(), 7, each)
        theirs.stop()
    names = [event.name for event in theirs.events()]
    assert names.count("aten::addmm") == (14 if first == "theirs" else 6) and not any("steptare" in n for n in names)
    assert bool(now.operators) == (first == "ours") and "own profiler" in capfd.readouterr().err


def test_a_profile_changes_no_graph_or_weight_and_says_when_it_came_too_late(tmp_path):
    planted = """
        import atexit
        torch.manual_seed(0); net.reset_parameters()
        net = torch.compile(net, backend=lambda graph, _: print("graph", graph.code) or graph)
        atexit.register(lambda: print("weights", net.weight.tolist()))
    """
    outputs = [Job(tmp_path, planted, *options).output for options in ([], ["--profile-steps=4"])]
    plain, profiled = (re.match(r"graph.*weights [^\n]*", each, re.DOTALL)[0] for each in outputs)
    assert plain == profiled and "costliest operators" in outputs[1] and "costliest operators" not in outputs[0]
    assert "no profile was taken" in Job(tmp_path, "ROWS = 5", "--profile-steps=4").output


def test_bad_numbers_of_steps_are_refused(run):
    with pytest.raises(ValueError, match="steps"):
        run.profile(steps=0)
    with pytest.raises(TypeError, match="profile_steps"):
        steptare.Run(profile_steps="5")
