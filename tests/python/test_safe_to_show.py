"""What is recorded, served or pickled by default holds no secret. The rules are in tests/base."""

import base64
import copy
import multiprocessing
import os
import pickle
import re
import subprocess
import sys
import urllib.error
import urllib.request

import logged
import pytest
import steptare
from steptare._frameworks.run_holder import RunHolder

JOB = """
import os, sys, time, steptare
for _ in steptare.current_run().loop("train", range(1)):
    time.sleep(1)
raise OSError(f"{sys.argv[2]}, {os.environ['HF_TOKEN']}: https://me:made-up-3@host/x?sig=made-up-4 to {__file__}")
"""
ARGUMENTS = ["-p", "made-up-1", "--notify", "made-up-5", "--lr", "0.1"]


def recorded(folder, *options):
    (folder / "job.py").write_text(JOB)
    command = ["steptare", "run", "--log-dir=runs", "--stall-after=0.3", *options, "job.py", *ARGUMENTS]
    done = subprocess.run(command, cwd=folder, env=os.environ | {"HF_TOKEN": "made-up-2"}, capture_output=True)
    assert done.returncode == 1
    return next((folder / "runs").iterdir()).read_text()


def test_the_log_and_the_mailed_report_have_no_secret_and_no_path_of_the_machine(tmp_path):
    log = recorded(tmp_path)
    assert re.search(r'"job.py -p \*\*\* --notify #\w{4} --lr 0.1"', log)
    for text in (log, logged.steptare("report", tmp_path / "runs", "--html", "-")):
        assert "***, ***: https://***@host/x?*** to job.py" in text and "(job.py:4)" in text
        assert not any(hidden in text for hidden in ("made-up", str(tmp_path), sys.prefix))


def test_values_are_recorded_on_request(tmp_path, monkeypatch):
    assert '"job.py -p *** --notify made-up-5 --lr 0.1"' in recorded(tmp_path, "--keep-arguments")
    monkeypatch.setattr(sys, "argv", ["job.py", "--opt", "adam"])
    assert steptare.Run(watch=[], keep_arguments=True).snapshot().setup["arguments"] == "job.py --opt adam"
    monkeypatch.setenv("STEPTARE_KEEP_ARGUMENTS", "1")
    assert steptare.Run(watch=[]).snapshot().setup["arguments"] == "job.py --opt adam"
    assert "adam" not in steptare.Run(watch=[], keep_arguments=False).snapshot().setup["arguments"]


def answer(port, path, password):
    headers = {"Authorization": "Basic " + base64.b64encode(b"me:sesame").decode()} if password else {}
    try:
        with urllib.request.urlopen(urllib.request.Request(f"http://127.0.0.1:{port}{path}", headers=headers)) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


@pytest.mark.parametrize(
    ("host", "auth", "is_open"),
    [("0.0.0.0", "", False), ("0.0.0.0", "none", True), ("0.0.0.0", "me:sesame", True), ("127.0.0.1", "", True)],
)
def test_off_loopback_with_no_password_only_the_metrics_are_served(monkeypatch, host, auth, is_open):
    monkeypatch.setenv("STEPTARE_SERVE_AUTH", auth)
    with steptare.Run("the-name", serve=f"{host}:0", watch=[]) as run:
        port = run.address.rpartition(":")[2]
        metrics, page, runs = (answer(port, path, ":" in auth) for path in ("/metrics", "/", "/api/runs"))
    assert (metrics[0], page[0], runs[0]) == (200, 200, 200 if is_open else 403) and "the-name" in metrics[1]
    for _, text in (page, runs):
        assert ("the-name" in text, "STEPTARE_SERVE_AUTH=none" in text) == (is_open, not is_open)


OPTIONS = {"serve": "0.0.0.0:0", "serve_auth": ("me", "made-up"), "push": "https://me:made@up@host:1/x"}


def test_a_pickle_has_no_password_and_does_not_serve_without_it():
    pickled = pickle.dumps(RunHolder(None, OPTIONS))
    assert b"made" not in pickled
    assert pickle.loads(pickled)._options == {"serve": False, "push": "https://host:1/x"}
    assert copy.deepcopy(RunHolder(None, OPTIONS))._options == OPTIONS


class Checks:
    def __init__(self, holder):
        self.holder = holder

    def __reduce__(self):
        return exec, (f"assert holder._options == {OPTIONS}", {"holder": self.holder})


def test_a_worker_that_is_spawned_with_it_gets_the_passwords():
    worker = multiprocessing.get_context("spawn").Process(target=id, args=(Checks(RunHolder(None, OPTIONS)),))
    worker.start()
    worker.join()
    assert worker.exitcode == 0
