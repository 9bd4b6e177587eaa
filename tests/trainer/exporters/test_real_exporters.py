"""A C++ host that is set up by its variables, against a real Pushgateway and node-exporter."""

import base64
import contextlib
import http.server
import json
import os
import shutil
import socket
import ssl
import subprocess
import threading
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from servers import free_port, get, running, wait_for

HOST = Path(os.environ["STEPTARE_BIN"]) / "tests/trainer/exporters/host"
AWKWARD = '../a b/"é学?#%2F\\\n'


@contextlib.contextmanager
def host(name="job", before=(), **variables):
    environment = {"PATH": os.environ["PATH"]}
    environment |= {key if key.isupper() else f"STEPTARE_{key.upper()}": str(value) for key, value in variables.items()}
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with running([*before, HOST, name], env=environment, text=True, **pipes) as process:
        process.address = process.stdout.readline().strip()
        yield process


def end(process, how="finish"):
    output = process.communicate(how + "\n", timeout=60)
    assert process.returncode == 0, output
    return output


def value(page, name, *labels):
    """Of the one series with that name and those labels."""
    (line,) = [s for s in page.splitlines() if s.startswith(f"steptare_{name}{{") and all(x in s for x in labels)]
    return float(line.split()[-1])


def failed(process, kind):
    page = get(f"http://{process.address}/metrics")
    return any(f'kind="{kind}"' in line and not line.endswith(" 0") for line in page.splitlines())


@contextlib.contextmanager
def server(program, *flags, port=None):
    port = port or free_port()
    with running([program, f"--web.listen-address=127.0.0.1:{port}", *flags], stderr=subprocess.DEVNULL):
        wait_for(lambda: socket.create_connection(("127.0.0.1", port)).close() is None)
        yield f"127.0.0.1:{port}"


def pushgateway(*flags, port=None):
    return server("prometheus-pushgateway", "--persistence.file=", *flags, port=port)


@pytest.fixture
def gateway():
    with pushgateway() as address:
        yield address


def groups(gateway):
    return json.loads(get(f"http://{gateway}/api/v1/metrics"))["data"]


def pushed_samples(gateway):
    """By (job, run, rank)."""
    return {
        (group["labels"]["job"], group["labels"]["run"], group["labels"]["rank"]): float(series["value"])
        for group in groups(gateway)
        for series in group.get("steptare_samples_total", {}).get("metrics", [])
        if series["labels"]["prefix"] == "train"
    }


def test_a_run_is_pushed_while_it_goes_on_and_at_its_end(gateway):
    with host(push=gateway, push_interval=0.05) as process:
        wait_for(lambda: pushed_samples(gateway) == {("steptare", "job", "0"): 40})
        assert "failed" not in end(process)[1]
    page = get(f"http://{gateway}/metrics")
    assert value(page, "finished") == 1
    assert value(page, "samples_per_second", 'prefix="train"', 'basis="net"') == 20
    assert value(page, "time_seconds_total", 'prefix="train"', 'category="compile"') == 6


def test_each_run_and_rank_has_its_own_group_whatever_its_name(gateway):
    for name, rank in [(AWKWARD, 0), (AWKWARD, 1), ("..", 0)]:
        with host(name, push=f"http://{gateway}/", push_job="a/b", RANK=rank, WORLD_SIZE=2) as process:
            end(process)
    assert pushed_samples(gateway) == {("a/b", AWKWARD, "0"): 50, ("a/b", AWKWARD, "1"): 50, ("a/b", "..", "0"): 50}


def test_the_ranks_of_a_large_job_leave_a_gateway_time_and_still_push_their_end(gateway):
    def pushes():
        lines = get(f"http://{gateway}/metrics").splitlines()
        return sum(int(s.split()[-1]) for s in lines if s.startswith("pushgateway_http_requests_total") and "put" in s)

    with host(push=gateway, push_interval=0.001, RANK=0, WORLD_SIZE=1 << 20) as process:
        wait_for(lambda: pushes() == 1)
        with host("alone", push=gateway, push_interval=0.001) as alone:
            wait_for(lambda: pushes() > 20)
            end(alone)
        before = pushes()
        assert end(process)[1].count("--push.disable-consistency-check") == 1
    assert pushes() == before + 1 and pushed_samples(gateway)["steptare", "job", "0"] == 50


def test_delete_removes_that_run_alone(gateway):
    with host("kept", push=gateway) as process:
        end(process)
    with host("gone", push=gateway, push_delete="true") as process:
        wait_for(lambda: len(groups(gateway)) == 2)
        end(process)
    wait_for(lambda: [group["labels"]["run"] for group in groups(gateway)] == ["kept"])


def test_pushes_resume_when_the_gateway_comes_up():
    port = free_port()
    with host(push=f"127.0.0.1:{port}", push_interval=0.05, serve=0) as process:
        wait_for(lambda: failed(process, "push"))
        with pushgateway(port=port) as gateway:
            wait_for(lambda: pushed_samples(gateway))
            messages = end(process)[1]
    assert messages.count("failed, and training goes on") == 1
    assert "works again" in messages


def test_a_refusal_is_reported_with_its_status(gateway):
    with host(push=f"{gateway}/elsewhere") as process:
        assert "status 404" in end(process)[1]


def test_an_exit_with_the_run_open_still_pushes_over_tls_and_only_to_a_trusted_gateway(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    config = tmp_path / "web.yml"
    config.write_text(json.dumps({"tls_server_config": {"cert_file": str(certificate), "key_file": str(key)}}))
    with pushgateway(f"--web.config.file={config}") as gateway:
        with host("wary", push=f"https://{gateway}") as process:
            assert "certificate" in end(process)[1]
        with host(push=f"https://{gateway}", push_ca_file=certificate) as process:
            end(process, "exit")
        tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=certificate))
        page = urllib.request.build_opener(urllib.request.ProxyHandler({}), tls).open(f"https://{gateway}/metrics")
        assert value(page.read().decode(), "finished") == 1


@contextlib.contextmanager
def stand_in(answers):
    """A gateway that keeps each push, and hangs unless `answers(body)`."""
    pushes, over = [], threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_PUT(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            pushes.append((self.headers, body))
            if answers(body):
                self.send_response_only(200)
                self.end_headers()
            else:
                over.wait()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.02]).start()
        try:
            yield f"127.0.0.1:{listener.server_port}", pushes
        finally:
            over.set()
            listener.shutdown()


@pytest.mark.parametrize("how", ["finish", "exit"])
def test_a_gateway_that_hangs_lets_the_process_end_with_its_log_whole(tmp_path, how):
    with (
        stand_in(lambda body: False) as (gateway, pushes),
        host(push=gateway, push_timeout=0.5, log_dir=tmp_path) as process,
    ):
        wait_for(lambda: pushes)
        assert f"the push to http://{gateway}" in end(process, how)[1]
    (log,) = tmp_path.rglob("*.jsonl")
    assert json.loads(log.read_text().splitlines()[-1])["type"] == "end"


def test_a_stuck_push_gives_way_to_the_last_one():
    with (
        stand_in(lambda body: value(body, "finished") == 1) as (gateway, pushes),
        host(push=f"me:p%2F%2541@{gateway}", push_timeout=3600) as process,
    ):
        wait_for(lambda: pushes)
        end(process)
    headers, body = pushes[-1]
    assert value(body, "samples_total", 'prefix="train"') == 50
    assert base64.b64decode(headers["Authorization"].removeprefix("Basic ")) == b"me:p/%41"


def test_the_endpoint_takes_its_password_from_a_variable():
    with host(serve=0, serve_auth="me:a:b") as process:
        url = f"http://{process.address}/metrics"
        with pytest.raises(urllib.error.HTTPError, match="401"):
            get(url)
        request = urllib.request.Request(url, headers={"Authorization": b"Basic " + base64.b64encode(b"me:a:b")})
        assert value(get(request), "samples_total", 'prefix="train"') == 40


def test_node_exporter_reads_whole_files_of_several_runs_and_ranks(tmp_path):
    flags = ["--collector.disable-defaults", "--collector.textfile", f"--collector.textfile.directory={tmp_path}"]
    with server("prometheus-node-exporter", *flags) as exporter:
        for rank in range(2):
            with host(AWKWARD, textfile=tmp_path, RANK=rank, WORLD_SIZE=2) as process:
                end(process)
        with host("live", textfile=tmp_path, textfile_interval=0.001) as process:
            url = f"http://{exporter}/metrics"
            wait_for(lambda: 'steptare_samples_total{prefix="train",rank="0",run="live"} 40' in get(url))
            for _ in range(30):
                page = get(url)
                assert "node_textfile_scrape_error 0" in page
                assert value(page, "samples_total", 'prefix="train"', 'run="live"') == 40
            end(process)
    assert value(page, "samples_total", 'prefix="train"', 'rank="1"', 'run="../a b/\\"é学?#%2F\\\\\\n"') == 50
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize(
    ("mount", "cause"), [("size=4k", "No space left on device"), ("ro", "Read-only file system")], ids=["full", "ro"]
)
def test_a_disk_that_takes_nothing_is_counted_and_the_run_goes_on(tmp_path, mount, cause):
    script = f'mount -t tmpfs -o {mount} tmpfs "$0" && exec "$@"'
    own_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path]
    if not shutil.which("unshare") or subprocess.run([*own_disk, "true"], capture_output=True).returncode != 0:
        pytest.skip("this machine gives a process no mounts of its own")
    with host(before=own_disk, textfile=tmp_path) as process:
        page, messages = end(process)
    assert cause in messages
    assert value(page, "errors_total", 'kind="textfile"') >= 1
    assert value(page, "samples_per_second", 'prefix="train"', 'basis="net"') == 20
