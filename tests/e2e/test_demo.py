"""The demo as a user runs it: scraped by a real Prometheus, on a terminal, and given bad input."""

import json
import os
import pty
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from servers import get, prometheus, running, wait_for

BIN = Path(os.environ["STEPTARE_BIN"])
DEMO = BIN / "examples/demo"
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def address_of(demo):
    return re.fullmatch(r"metrics at http://(127\.0\.0\.1:\d+)/metrics\n", demo.stdout.readline())[1]


def scalar(page, prefix):
    found = re.search(rf'^steptare_scalar{{.*prefix="{prefix}",name="loss"}} (\S+)$', page, re.M)
    return found and float(found[1])


@pytest.fixture(scope="module")
def scraped(tmp_path_factory):
    """One run of the demo, and a Prometheus that scraped it up to its end."""
    folder = tmp_path_factory.mktemp("demo")
    command = [DEMO, "--steps", 120, "--serve", 0, "--hold", 600, "--json", folder / "summary.json"]
    with running(command, **PIPES) as demo:
        address = address_of(demo)
        job = {"job_name": "demo", "scrape_interval": "200ms", "static_configs": [{"targets": [address]}]}
        with prometheus(folder, {"scrape_configs": [job]}) as server:
            wait_for(lambda: server.query("steptare_finished == 1"), seconds=300)
            summary = wait_for(lambda: json.loads((folder / "summary.json").read_text() or "null"))
            page = get(f"http://{address}/metrics")
            demo.terminate()
            output, errors = demo.communicate()
            yield {"server": server, "summary": summary, "page": page, "output": output, "errors": errors}


def test_a_query_gives_the_net_rate(scraped):
    def last(metric):
        return f'last_over_time(steptare_{metric}_total{{prefix="train"}}[10m])'

    [(labels, rate)] = scraped["server"].query(f"{last('samples')} / {last('net_seconds')}")
    summary = scraped["summary"]
    assert (labels["run"], labels["rank"]) == ("demo", "0")
    assert rate == pytest.approx(summary["train_samples_per_second"], rel=1e-12)
    assert summary["train_samples"] == 120 * 16
    assert summary["train_jit_compilation_time"] > 0
    assert rate > summary["train_gross_samples_per_second"]


def test_promtool_finds_nothing_wrong_with_the_page(scraped):
    result = subprocess.run(["promtool", "check", "metrics"], input=scraped["page"], **PIPES)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_it_learns_evaluates_and_saves(scraped):
    # A model that has learnt nothing has a loss of ln 256, or 5.5.
    assert scalar(scraped["page"], "train") < 3.5
    assert scalar(scraped["page"], "eval") < 4.5
    assert scraped["summary"]["eval_steps"] == 16
    assert scraped["summary"]["train_checkpoint_time"] > 0


def test_it_ends_with_the_table_and_writes_plain_lines_to_a_pipe(scraped):
    assert re.search(r"net samples/s +[\d,.]+ +[\d,.]+", scraped["output"])
    assert "detectors: torchscript (exact)" in scraped["output"]
    assert re.search(r"^step 120/120 \| [\d,.]+ tokens/s net \| loss", scraped["errors"], re.M)
    assert "\r" not in scraped["errors"]


def test_on_a_terminal_it_redraws_one_line_and_recompiles_in_mid_run():
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "STEPTARE_LOG_LEVEL": "debug"}
    with running([DEMO, "--steps", 60, "--serve", 0], stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        screen = b""
        with pytest.raises(OSError):  # The end of a terminal's output.
            while True:
                screen += os.read(ours, 65536)
    os.close(ours)
    assert re.search(rb"\r\x1b\[Kstep \d+/60[^\r]* \| compiling", screen)
    assert re.search(rb"\r\x1b\[Kstep \d+/60 \| [\d,.]+ tokens/s net \| loss [\d.]+ \| \d+:\d\d left", screen)
    steps = {int(step) for step in re.findall(rb"compiled for [\d.]+ s in train step (\d+)", screen)}
    assert {1, 31} <= steps
    assert not steps & {*range(15, 31), *range(45, 61)}


def test_a_taken_port_is_explained_and_training_goes_on(tmp_path):
    (tmp_path / "data").write_bytes(bytes(range(256)) * 4)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        result = subprocess.run([DEMO, "--steps", "1", "--serve", port, "--data", tmp_path / "data"], **PIPES)
    assert result.returncode == 0
    assert "Address already in use" in result.stderr
    assert "errors: serve 1" in result.stdout


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_it_and_frees_the_port(number, tmp_path):
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with running([DEMO, "--steps", 10**6, "--serve", 0], env=environment, **PIPES) as demo:
        host, port = address_of(demo).split(":")
        with socket.create_connection((host, int(port))):
            demo.send_signal(number)
            assert demo.wait(timeout=60) == -number
    socket.create_server((host, int(port))).close()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--data", "missing"], "cannot read 'missing': No such file"),
        (["--data", "."], "Is a directory"),
        (["--data", "empty"], "'empty' is empty"),
        (["--data", "short"], "too short, at 5 bytes"),
        (["--steps", "0"], "--steps"),
        (["--steps", "many"], "--steps"),
        (["--hold", "nan"], "--hold"),
        (["--serve", "nowhere"], "HOST:PORT"),
        (["--json", "missing/summary.json"], "cannot write 'missing/summary.json'"),
        (["--fast"], "--fast"),
    ],
)
def test_bad_input_is_explained_with_status_2(arguments, message, tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "short").write_text("hello")
    result = subprocess.run([DEMO, *arguments], cwd=tmp_path, **PIPES)
    assert result.returncode == 2
    assert message in result.stderr


def test_the_readmes_example_runs():
    result = subprocess.run([BIN / "examples/quickstart/quickstart"], check=True, **PIPES)
    assert re.search(r"^samples +6,400 ", result.stdout, re.M)
    assert re.search(r"^compiles +[1-9]", result.stdout, re.M)
