"""`steptare run` before launchers, shells and other programs."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import logged
import pytest
import stopwatch_job
from servers import TORCHRUN, free_port, get, running, wait_for
from stopwatch_job import agrees, truths

JOB = stopwatch_job.__file__
DEMO = Path(os.environ["STEPTARE_BIN"], "examples/demo")
# It needs no torch, and so starts at once.
BY_HAND = """
import os, sys, time, steptare
with steptare.Run() as run:
    for _ in run.loop("train", range(int(sys.argv[1]))):
        time.sleep(0.01)
        run.add(samples=2)
"""


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in {"XDG_STATE_HOME": tmp_path, "OMP_NUM_THREADS": 1, "GLOO_SOCKET_IFNAME": "lo"}.items():
        monkeypatch.setenv(name, str(value))
    Path("by_hand.py").write_text(BY_HAND)


def run(*words, status=0, **options):
    done = subprocess.run(["steptare", "run", *map(str, words)], capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == status, done.stderr
    return done


def listed():
    return re.findall(r"^(\S+-\w{8})  ", logged.steptare("top", "--once"), re.M)


def script(name, text):
    Path(name).write_text(text)
    Path(name).chmod(0o755)
    return f"./{name}"


@pytest.mark.parametrize(
    ("command", "ranks"),
    [
        (["python", "-u", JOB], 1),
        (["bash", "job.sh"], 1),
        (["./launch"], 1),
        (["torchrun", *TORCHRUN[3:], JOB], 2),
        (["accelerate", "launch", "--cpu", "--num_processes=1", JOB, "accelerate"], 1),
        (["accelerate", "launch", "--multi_gpu", "--num_processes=2", "--main_process_port={}", JOB, "accelerate"], 2),
    ],
    ids=["python", "bash", "a console script", "torchrun", "accelerate", "accelerate with two"],
)
def test_the_figures_are_those_of_the_stopwatch_and_launchers_leave_no_run(command, ranks):
    script("job.sh", f"cd / && python {JOB} 2>/dev/null")
    script(
        "launch", f"#!{sys.executable}\nimport subprocess, sys\nsys.exit(subprocess.call([sys.executable, {JOB!r}]))"
    )
    done = run("--json", "summary.json", *(word.replace("{}", str(free_port())) for word in command))
    assert len(truths(done.stdout)) == ranks
    agrees(summary := json.loads(Path("summary.json").read_text()), truths(done.stdout))
    assert summary["none_runtime"] > 0.5, "the time of its imports is the job's too"
    assert done.stderr.count("samples/s net") == 1 and "no training" not in done.stderr
    [only] = listed()
    assert done.stderr.endswith(f"log: {Path.cwd()}/steptare/runs\nnext: steptare explain --run {only}\n")
    assert json.loads(logged.steptare("report", "--json")) == summary


def test_a_program_with_the_library_is_measured_though_it_keeps_no_log():
    done = run("--json", "ours.json", DEMO, "--steps=30", "--serve=off", "--json=own.json")
    ours, own = (json.loads(Path(name).read_text()) for name in ("ours.json", "own.json"))
    assert ours == own and own["train_steps"] == 30 and "run demo: wall time" in done.stderr


def test_each_training_of_a_sweep_is_a_run_in_one_process_or_several():
    done = run("bash", "-c", f"python {JOB} 20 25; python by_hand.py 3")
    ids = re.findall(r"--run (\S+)", done.stderr)
    assert sorted(ids) == sorted(listed()) and len(ids) == 3
    summaries = [json.loads(logged.steptare("report", "--json", "--run", each)) for each in ids]
    for summary, truth in zip(summaries, truths(done.stdout), strict=False):
        agrees(summary, [truth])
    assert [each["train_steps"] for each in summaries] == [20, 25, 3]


def test_two_hosts_each_run_the_command_and_their_logs_make_one_job():
    variables = os.environ | {"WORLD_SIZE": "2", "MASTER_PORT": "1234", "STEPTARE_MERGE_RANKS": "0"}
    wait = "python by_hand.py 50; touch done$RANK; until [ -e done0 -a -e done1 ]; do sleep 0.1; done"
    hosts = [
        subprocess.Popen(["steptare", "run", "sh", "-c", wait], env=variables | {"RANK": rank}, stderr=subprocess.PIPE)
        for rank in "01"
    ]
    first, second = (host.communicate(timeout=60)[1].decode() for host in hosts)
    assert re.search(r"^samples +200 ", first, re.M) and "2 of 2" in first
    assert second == "" and len(listed()) == 1


@pytest.mark.parametrize("launcher", [["sh", "job.sh"], ["launcher.py"]])
def test_one_address_shows_the_job_and_then_all_runs_of_a_sweep(launcher):
    script("job.sh", "python by_hand.py 7; read line; python by_hand.py 9; read line")
    script("launcher.py", "import os; os.system('sh job.sh')")
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with running(["steptare", "run", "--serve", free_port(), *launcher], **pipes) as job:
        url = job.stderr.readline().split()[-1]
        wait_for(lambda: re.search(r'steptare_steps_total{run="by_hand-.*"train"} 7\n', get(url + "metrics")))
        assert "<h1>by_hand</h1>" in get(url)
        print(file=job.stdin, flush=True)
        wait_for(lambda: sorted(each["global_step"] for each in json.loads(get(url + "api/runs"))) == [7, 9])
        assert "<h1>Runs</h1>" in get(url)
        assert "serving" not in job.communicate("\n", timeout=60)[1]


def test_the_address_says_that_the_log_of_its_one_run_is_damaged():
    damage = """for log in runs/*; do echo '{"type":tare}' | sed '1r /dev/stdin' $log > new; mv new $log; done"""
    script("job.sh", f"python by_hand.py 7; {damage}; read line")
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with running(["steptare", "run", "--serve", free_port(), "--log-dir", "runs", "sh", "job.sh"], **pipes) as job:
        url = job.stderr.readline().split()[-1]
        page = wait_for(lambda: "Its log is damaged" in (text := get(url)) and text)
        assert next(Path("runs").iterdir()).name in page
        job.communicate("\n", timeout=60)
        assert job.returncode == 0


def test_an_existing_sitecustomize_runs_and_a_process_that_trains_nothing_loads_nothing(monkeypatch):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("import sys; sys.argv == ['-c'] and print('mine')")
    monkeypatch.setenv("PYTHONPATH", f"{Path.cwd()}/site:{os.environ['PYTHONPATH']}")
    command = [sys.executable, "-c", "import sys, sitecustomize as s; print(s.__file__, sys.path, sorted(sys.modules))"]
    done = run(*command)
    assert done.stdout == subprocess.check_output(command, text=True) and done.stdout.startswith("mine\n")
    assert done.stderr.startswith("steptare: no training was seen") and done.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("before", "said"),
    [
        ("", ""),
        ("sys.hexversion = 0x03090000", "is not measured: it is Python 3"),
        ("sys.modules['steptare._core'] = None", "is not measured: Steptare does not load there"),
    ],
)
def test_a_python_without_the_package_gets_it_if_it_fits_and_else_one_line(before, said):
    Path("keras.py").write_text("import sys; print('steptare' in sys.modules)")
    Path("job.py").write_text(f"import sys\n{before}\nimport keras\nprint(type(keras.__loader__).__name__)")
    done = run("sh", "-c", f"PYTHONPATH=${{PYTHONPATH%%:*}} {sys.executable} job.py")
    assert done.stdout == f"{not said}\nSourceFileLoader\n"
    assert done.stderr.count("is not measured") == bool(said) and said in done.stderr


@pytest.mark.parametrize("home", ["a file", "not kept"])
def test_without_a_folder_for_logs_the_job_runs_and_has_its_table(home, monkeypatch):
    Path("scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("scratch").resolve()))
    if home == "a file":
        Path("steptare").touch()
    done = run(*["--log-dir", "off"] * (home == "not kept"), "sh", "-c", "python by_hand.py 3")
    assert "global step 3" in done.stderr and done.stderr.endswith("log: none was kept\n")
    assert ("no log is kept in" in done.stderr) == (home == "a file")
    assert not list(Path().glob("*/*"))


def test_the_log_is_the_owners_alone_and_names_the_user_and_the_next_command_works(monkeypatch):
    monkeypatch.setenv("LOGNAME", "ada")
    run("by_hand.py", 3)
    assert Path("steptare/runs").stat().st_mode & 0o777 == 0o700
    assert logged.records(Path("steptare/runs"))[0]["user"] == "ada"
    typed = run("--log-dir", "it's here", "--name=-a b", "by_hand.py", 4).stderr.splitlines()[-1]
    assert logged.steptare(*shlex.split(typed)[2:]).startswith("run -a b: finished. It ended at global step 4")


@pytest.mark.parametrize(
    ("command", "status", "said"),
    [
        (["no-such-program"], 127, "neither a file nor a command"),
        (["plain.sh"], 126, "is not executable"),
        (["./lost"], 127, "cannot start './lost'"),
        (["train.ipynb"], 2, "%%steptare"),
        (["--price-per-hour=0", "true"], 2, "not a number above zero"),
        (["STATUS=5", "sh", "-c", "exit $STATUS"], 5, "no training was seen"),
        (["sh", "-c", "kill -SEGV $$"], -signal.SIGSEGV, "no training was seen"),
    ],
)
def test_the_status_is_the_commands_or_says_why_there_is_none(command, status, said):
    Path("plain.sh").write_text("true")
    script("lost", "#!/no/such/interpreter")
    assert said in run(*command, status=status).stderr


def test_it_says_after_a_minute_that_it_has_seen_no_training():
    source = """
import steptare, sys
clock = steptare.ManualClock()
run = steptare.Run(clock=clock, watch=[])
steptare._core.make_command(b".", True, ".in-mark", b"").follow(run)
clock.advance(60)
sys.stdin.read()
"""
    with running([sys.executable, "-c", source], stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as job:
        assert "no training has been seen in 60 s" in job.stderr.readline()


def test_spawned_workers_that_make_their_group_after_their_optimiser_are_the_ranks_of_one_job(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{os.environ['PYTHONPATH']}:{Path(JOB).parent}")
    Path("job.py").write_text(f"""
import os, torch, stopwatch_job
def work(rank):
    os.environ.update(RANK=str(rank), WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT="{free_port()}")
    stopwatch_job.train()
torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
""")
    done = run("env", "python", "job.py")
    agrees(json.loads(logged.steptare("report", "--json")), truths(done.stdout))
    assert len(listed()) == 1


def test_ranks_that_are_said_to_share_a_batch_count_it_once():
    ranks = "for RANK in 0 1; do export RANK; python by_hand.py 50 & done; wait"
    run("--ranks-per-batch=2", "--json=job.json", "WORLD_SIZE=2", "STEPTARE_MERGE_RANKS=0", "sh", "-c", ranks)
    assert json.loads(Path("job.json").read_text()).items() >= {"world_size": 2, "train_samples": 100}.items()


def test_tensorboards_file_has_the_last_step_and_keeps_clear_of_another():
    for steps in (3, 5):
        run("--tensorboard=board", "sh", "-c", f"python by_hand.py {steps}")
    [first], [second] = (list(Path("board").glob(pattern)) for pattern in ("*tfevents*", "*/*tfevents*"))
    # ./dev check-install gives such files to TensorBoard itself.
    for path, step in ((first, b"\\x03"), (second, b"\\x05")):
        assert re.search(b"\\x10" + step + b"\\x2a.*steptare/train_samples_per_second", path.read_bytes(), re.S)


@pytest.mark.parametrize(
    ("ending", "said"), [("", "no training was seen"), ("model(torch.ones(3))", "outcome: failed")]
)
def test_a_process_with_helpers_and_no_step_is_a_run_only_if_it_fails_in_training(ending, said):
    Path("job.py").write_text(f"""
import multiprocessing, torch
(helper := multiprocessing.Process(target=int)).start()
helper.join()
optimizer = torch.optim.SGD((model := torch.nn.Linear(2, 1)).parameters())
{ending}
""")
    assert said in run("env", "python", "job.py", status=bool(ending)).stderr
    assert len(listed()) == bool(ending)
