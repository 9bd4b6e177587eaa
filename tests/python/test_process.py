"""A run in its process: exporters, workers, signals, exit, and runs in turn."""

import ctypes
import json
import signal
import socket
import subprocess
import sys
import time

import pytest
import servers
import steptare


def reported(folder):
    done = subprocess.run(["steptare", "report", "--json", folder], capture_output=True, text=True, check=True)
    return json.loads(done.stdout)


def test_the_package_neither_imports_nor_links_a_framework(script):
    script(
        """
        import sys, steptare
        with steptare.Run() as run:
            for _ in run.loop("train", range(3)):
                run.add(samples=1)
        assert not {"torch", "jax", "numpy"} & sys.modules.keys()
        assert "libtorch" not in open("/proc/self/maps").read()
        assert run.summary()["train_samples"] == 3
        """
    )


def test_the_extension_exports_only_its_entry_point():
    assert hasattr(ctypes.CDLL(steptare._core.__file__), "PyInit__core")
    assert not hasattr(ctypes.CDLL(steptare._core.__file__), "_ZN8steptare3RunD1Ev")


def test_a_scrape_is_answered_while_python_holds_the_gil(tmp_path):
    with steptare.Run("gil", serve=0, watch=[]) as run:
        for _ in run.loop("train", range(3)):
            run.add(samples=2)
        fetch = f"import servers; open('page', 'w').write(servers.get('http://{run.address}/metrics'))"
        command = f'cd {tmp_path} && PYTHONPATH={servers.__file__.rpartition("/")[0]} {sys.executable} -c "{fetch}"'
        assert ctypes.PyDLL(None).system(command.encode()) == 0  # PyDLL keeps the GIL during the call.
    assert 'steptare_samples_total{run="gil",rank="0",prefix="train"} 6' in (tmp_path / "page").read_text()


def test_runs_in_turn_share_a_port_and_the_last_figures_stay_until_the_next():
    address, runs = f"127.0.0.1:{servers.free_port()}", []
    for name in ("first", "second"):
        with steptare.Run(name, serve=address, watch=[]) as run:
            runs.append(run)
        assert f'steptare_finished{{run="{name}",rank="0"}} 1' in servers.get(f"http://{address}/metrics")
    assert [run.address for run in runs] == [None, address]


def test_a_cell_run_again_takes_the_port_from_its_unclosed_run_but_another_run_does_not():
    address = f"127.0.0.1:{servers.free_port()}"
    with (
        steptare.Run("cell", serve=address, watch=[]) as old,
        steptare.Run("cell", serve=address, watch=[]) as new,
        steptare.Run("other", serve=address, watch=[]) as other,
    ):
        assert (old.address, new.address, other.address) == (None, address, None)
        assert other.snapshot().errors == {"serve": 1}


def test_a_dropped_run_is_finished_and_frees_its_port(tmp_path):
    run = steptare.Run(serve=0, textfile=tmp_path / "run.prom")
    port = int(run.address.rpartition(":")[2])
    del run
    assert 'steptare_finished{run="run",rank="0"} 1' in (tmp_path / "run.prom").read_text()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


def test_variables_fill_in_what_the_code_leaves_unset(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPTARE_SERVE", "127.0.0.1:0")
    monkeypatch.setenv("STEPTARE_TEXTFILE", str(tmp_path / "run.prom"))
    with steptare.Run(watch=[], textfile=False) as run:
        assert run.address.startswith("127.0.0.1:")
    assert list(tmp_path.iterdir()) == []


def test_the_finer_settings_reach_the_exporters(tmp_path):
    options = {"serve_auth": ("me", "secret"), "textfile_interval": 0.05, "textfile_delete": True}
    with steptare.Run(watch=[], serve=0, textfile=tmp_path / "run.prom", **options) as run:
        servers.wait_for((tmp_path / "run.prom").exists)
        with pytest.raises(OSError, match="401"):
            servers.get(f"http://{run.address}/metrics")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("option", "value", "error"),
    [
        ("log_dir", 3, TypeError),
        ("log_dir", "a\0b", ValueError),
        ("log_dirs", "runs", TypeError),
        ("push_interval", float("nan"), ValueError),
        ("serve_auth", "me:secret", TypeError),
        ("watch", ["torch"], ValueError),
        ("watch", 1, TypeError),
    ],
)
def test_a_wrong_exporter_or_detector_raises_and_names_itself(option, value, error):
    with pytest.raises(error, match=option):
        steptare.Run(**{option: value})


def test_a_run_never_closed_is_finished_before_the_interpreter_goes(script, tmp_path):
    done = script(
        """
        import sys, steptare
        run = steptare.Run(serve=0, log_dir="log", textfile="run.prom", fence=lambda: print("fence"))
        batches = iter(run.loop("train", range(9)))
        next(batches)
        run.add(samples=5)
        print("exit")
        sys.exit(3)
        """,
        status=3,
    )
    assert (done.stderr, done.stdout.split()) == ("", ["fence", "exit", "fence"])
    assert 'steptare_finished{run="run",rank="0"} 1' in (tmp_path / "run.prom").read_text()
    assert reported(tmp_path / "log")["train_samples"] == 5


def test_ctrl_c_ends_the_program_as_usual_and_the_log_is_whole(tmp_path):
    source = """
import time, steptare
with steptare.Run(serve=0, log_dir="log") as run:
    for step in run.loop("train", range(10**9)):
        run.add(samples=1)
        if step == 4:
            print(flush=True)
            time.sleep(60)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with servers.running([sys.executable, "-c", source], cwd=tmp_path, **pipes) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(50) == -signal.SIGINT
        assert process.stderr.read().endswith(b"KeyboardInterrupt\n")
    assert reported(tmp_path / "log")["train_samples"] == 5


def test_ctrl_c_during_a_fence_still_reaches_the_program():
    interrupts = [KeyboardInterrupt()]

    def fence():
        if interrupts:
            raise interrupts.pop()

    with steptare.Run(fence=fence, watch=[]) as run, pytest.raises(KeyboardInterrupt), run.phase("train"):
        time.sleep(0.1)
    assert run.snapshot().errors == {}


def test_a_forked_child_may_leave_the_with_block_and_exit(script, tmp_path):
    script(
        """
        import os, sys, steptare
        with steptare.Run(serve=0, log_dir="log") as run:
            for _ in run.loop("train", range(3)):
                run.add(samples=1)
                if (child := os.fork()) == 0:
                    run.add(samples=100)
                    sys.exit(0)
                assert os.waitpid(child, 0)[1] == 0
        """
    )
    assert reported(tmp_path / "log")["train_samples"] == 3


def test_forked_and_spawned_loader_workers_leave_the_run_alone(script, tmp_path):
    done = script(
        """
        import sys, torch, steptare

        run = steptare.Run(serve=sys.argv[1], log_dir="log")  # A spawned worker runs this line too.

        class Rows(torch.utils.data.Dataset):
            def __init__(self):
                self.run = run

            def __len__(self):
                return 10

            def __getitem__(self, index):
                self.run.add(samples=100)
                return index

        if __name__ == "__main__":
            for method in ("fork", "spawn"):
                loader = torch.utils.data.DataLoader(Rows(), 4, num_workers=1, multiprocessing_context=method)
                for batch in run.loop(method, loader):
                    run.add(samples=len(batch))
            assert run.snapshot().errors == {}
        """,
        servers.free_port(),
    )
    assert "steptare" not in done.stderr
    summary = reported(tmp_path / "log")
    assert (summary["fork_samples"], summary["spawn_samples"], summary["spawn_steps"]) == (10, 10, 3)
    assert len(list((tmp_path / "log").rglob("*.jsonl"))) == 1


def test_a_daemon_thread_may_be_in_its_loop_at_exit(script):
    done = script(
        """
        import itertools, threading, steptare
        run, started = steptare.Run(serve=0), threading.Event()

        def train():
            for _ in run.loop("train", itertools.count()):
                run.add(samples=1)
                started.set()

        threading.Thread(target=train, daemon=True).start()
        started.wait()
        """
    )
    assert done.stderr == ""
