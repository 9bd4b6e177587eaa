"""./dev stack, with the real demo and a real Prometheus. Grafana is a stand-in that reports how it was started."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import servers
from grafana_model import GRAFANA, ROOT, View

FREE_PORTS = ["--demo-port=0", "--prometheus-port=0", "--grafana-port=0"]
STAND_IN = """
import http.server, json, os, sys

class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        ours = {k: v for k, v in os.environ.items() if k.startswith(("GF_", "PROMETHEUS_URL", "DASHBOARDS_PATH"))}
        self.wfile.write(json.dumps({"words": sys.argv[1:], **ours}).encode())

address = os.environ["GF_SERVER_HTTP_ADDR"], int(os.environ["GF_SERVER_HTTP_PORT"])
http.server.HTTPServer(address, Page).serve_forever()
"""


@pytest.fixture(scope="module", autouse=True)
def built_demo():
    """Even for its help, ./dev stack builds the demo."""
    assert "--prometheus-port" in subprocess.check_output([ROOT / "dev", "stack", "--help"], text=True)


def script(*words):
    """The command that ./dev stack ends in, without its build."""
    return [
        sys.executable,
        ROOT / "tools/stack.py",
        Path(os.environ["STEPTARE_BIN"], "examples/demo"),
        *FREE_PORTS,
        *words,
    ]


def install_grafana(home, source):
    (home / "bin").mkdir(parents=True)
    (home / "conf").mkdir()
    (home / "conf/defaults.ini").touch()
    (home / "bin/grafana").write_text(f"#!{sys.executable}\n{source}")
    (home / "bin/grafana").chmod(0o755)
    return {**os.environ, "PATH": f"{home / 'bin'}:{os.environ['PATH']}", "GF_PATHS_HOME": ""}


@contextlib.contextmanager
def stack(command, **options):
    """The process, the addresses that it printed, and its children."""
    with servers.running(command, stdout=subprocess.PIPE, text=True, **options) as process:
        printed = ""
        while not printed.endswith("Ctrl-C stops everything.\n"):
            line = process.stdout.readline()
            assert line, f"it ended after printing: {printed}"
            printed += line
        parents = {path.parent.name: status(path.parent.name)[1] for path in Path("/proc").glob("[0-9]*/stat")}
        children = [pid for pid, parent in parents.items() if parent == str(process.pid)]
        yield process, dict(re.findall(r"^(\w+) +http://([\d.:]+)", printed, re.MULTILINE)), children


def status(pid):
    """A process's state and parent."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
    except OSError:
        return ["gone", None]


def all_ended(pids):
    return all(status(pid)[0] in ("gone", "Z") for pid in pids)


def test_the_dashboard_shows_the_demos_own_figures_and_ctrl_c_leaves_nothing(tmp_path):
    command = [ROOT / "dev", "stack", *FREE_PORTS, "--no-grafana", "--steps=20", "--json", tmp_path / "summary.json"]
    with stack(command) as (process, addresses, children):
        assert addresses.keys() == {"Page", "Service", "Metrics", "Prometheus", "Alerts"}
        server = servers.Prometheus(addresses["Prometheus"])
        servers.wait_for(lambda: len(server.query("steptare_finished == 1")) == 2, 180)
        ((labels, _),) = server.query('steptare_finished{job="steptare"}')
        assert labels["instance"] == addresses["Metrics"]
        assert [group["name"] for group in server.api("rules")["groups"]] == ["steptare-alerts", "steptare-recording"]

        summary = json.loads(servers.wait_for((tmp_path / "summary.json").read_text))
        page = View(server, "run", int(time.time()) + 1, seconds=300, step=5, scrape_interval=5, run=labels["run"])
        # The service beside it has the same run under its id.
        assert page.choices("run")[0] == labels["run"]
        assert summary["train_jit_compilation_time"] > 0
        expected = {
            "Net samples/s": summary["train_samples_per_second"],
            "Gross samples/s": summary["train_gross_samples_per_second"],
            "Lost to tare": 1 - summary["train_runtime"] / summary["train_gross_runtime"],
            "Compile time": summary["train_jit_compilation_time"],
            "Compiles": summary["train_compiles"],
            "Step": 20,
            "State": "finished",
            "Figures are for": "one rank",
            "Steptare errors": 0,
        }
        assert {title: page.shows(title) for title in expected} == pytest.approx(expected)
        assert page.shows("Detectors").keys() == {"torchscript"}
        assert page.shows("Loss")["train"] > 0

        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
        assert len(children) == 3 and all_ended(children)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_an_installed_grafana_is_provisioned_on_loopback_and_ends_with_the_rest(tmp_path, stop):
    environment = install_grafana(tmp_path / "home", STAND_IN)
    with stack(script("--steps=2", "--keep", tmp_path / "kept"), env=environment) as (process, addresses, children):
        started = json.loads(servers.get(f"http://{addresses['Grafana']}"))
        assert started["words"] == ["server", f"--homepath={tmp_path / 'home'}"]
        assert started["GF_SERVER_HTTP_ADDR"] == "127.0.0.1"
        assert started["GF_ANALYTICS_REPORTING_ENABLED"] == "false"
        assert started["GF_PLUGINS_PREINSTALL_AUTO_UPDATE"] == "false"
        assert started["GF_PATHS_PROVISIONING"] == str(GRAFANA / "provisioning")
        assert started["DASHBOARDS_PATH"] == str(GRAFANA / "dashboards")
        assert started["PROMETHEUS_URL"] == f"http://{addresses['Prometheus']}"
        process.send_signal(stop)
        assert process.wait(30) == (0 if stop == signal.SIGTERM else -stop)
        assert len(children) == 4 and servers.wait_for(lambda: all_ended(children))
    assert (tmp_path / "kept/prometheus/wal").is_dir()


def test_a_server_that_fails_is_named_with_its_last_words_and_no_file_is_left(tmp_path):
    environment = install_grafana(tmp_path / "home", "raise SystemExit('the database is locked')")
    (tmp_path / "temporary").mkdir()
    environment["TMPDIR"] = str(tmp_path / "temporary")
    result = subprocess.run(script(), env=environment, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (1, "stack: Grafana ended with status 1\nthe database is locked\n")
    assert not list((tmp_path / "temporary").iterdir())


def test_a_port_in_use_is_refused_with_the_option_that_changes_it():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = subprocess.run(script("--no-grafana", f"--prometheus-port={port}"), capture_output=True, text=True)
    assert result.returncode == 2
    assert f"cannot use port {port}" in result.stderr and "--prometheus-port" in result.stderr


@pytest.mark.parametrize("word", ["--hold=5", "--no-such-option"])
def test_a_bad_option_is_named(word):
    result = subprocess.run(script("--no-grafana", word), capture_output=True, text=True, timeout=120)
    assert result.returncode == 2
    assert word in result.stderr
