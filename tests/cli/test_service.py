"""`steptare serve` and `steptare top`, and the server that a job's endpoint shares with them."""

import base64
import contextlib
import fcntl
import gzip
import http.client
import http.server
import json
import os
import pty
import re
import select
import socket
import struct
import subprocess
import termios
import threading
import time

import pytest
from servers import get, live_job, running, service, wait_for


def listed(url):
    return {run["name"]: run for run in json.loads(get(f"{url}/api/runs"))}


def states(url):
    return {name: run["state"] for name, run in listed(url).items()}


def counters(url):
    pairs = (
        line.rsplit(" ", 1) for line in get(f"{url}/metrics").splitlines() if re.match(r"steptare_\w+_total{", line)
    )
    return {re.sub(r"job-[-\w]+", "job", name, count=1): float(value) for name, value in pairs}


def ask(url, path, method="GET", **headers):
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=10)
    with contextlib.closing(connection):
        connection.request(method, path, headers={key.replace("_", "-"): value for key, value in headers.items()})
        reply = connection.getresponse()
        return reply.status, reply.read()


def test_it_lists_what_the_report_says_and_a_damaged_log_marks_only_its_run(logs, command, tmp_path):
    logs.two_ranks(name="ranks", folder=logs.folder / "deep/er")
    damaged = logs.write(logs.worked_example(), name="damaged")
    damaged.write_text(damaged.read_text().replace('"type":"tare"', '"type":tare', 1))
    packed = logs.write(logs.worked_example().die(), name="packed")
    packed.with_suffix(".jsonl.gz").write_bytes(gzip.compress(packed.read_bytes()))
    packed.unlink()
    (logs.folder / "outside.jsonl").symlink_to(
        logs.write(logs.worked_example(), name="outside", folder=tmp_path / "else")
    )
    (logs.folder / "data.jsonl").write_text('{"text": "no log"}\n')
    with service(logs.folder) as url:
        assert url.startswith("http://127.0.0.1:")
        assert states(url) == {"ranks": "finished", "damaged": "damaged", "packed": "killed"}
        run = listed(url)["ranks"]
        assert run["summary"] == command.summary(logs.folder, "--run", "ranks")
        assert (
            run["findings"]
            == json.loads(command("explain", logs.folder, "--run", "ranks", "--json").stdout)["findings"]
        )
        assert damaged.name in get(f"{url}/?run=damaged")
        assert "no steps" not in get(url) + command("top", "--once", url).stdout
        metrics = get(f"{url}/metrics")
        assert f'steptare_world_samples_total{{run="{run["id"]}",prefix="train"}} 6400' in metrics
        subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)
        damaged.unlink()
        wait_for(lambda: "damaged" not in states(url))


def test_counters_never_decrease_over_restarts_of_the_job_and_of_the_service(logs):
    seen = {}

    def rose_to(url, step):
        now = counters(url)
        assert all(now[name] >= value for name, value in seen.items()), (seen, now)
        seen.update(now)
        return now.get('steptare_world_steps_total{run="job",prefix="train"}', 0) > step

    for attempt in range(2):
        options = {"log_dir": str(logs.folder), "world_size": 2, "first_step": 10 * attempt}
        steps = seen.get('steptare_world_steps_total{run="job",prefix="train"}', 0)
        with live_job(rank=0, **options), live_job(rank=1, **options), service(logs.folder) as url:
            wait_for(lambda url=url, steps=steps: rose_to(url, steps + 200))
    with service(logs.folder) as url:
        assert rose_to(url, 400) and states(url) == {"job": "killed"}


@contextlib.contextmanager
def receiver(*refusals):
    """Gives its URL, and the posts that it has taken. Each has the time since the request before."""
    posts, refusals, last = [], list(refusals), [0.0]

    class Hook(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            post = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            post["after"], last[0] = time.monotonic() - last[0], time.monotonic()
            self.send_response(status := refusals.pop(0) if refusals else 200)
            self.send_header("Retry-After", "2" if status == 429 else "0")
            self.end_headers()
            posts.extend([post] * (status == 200))

    with http.server.HTTPServer(("127.0.0.1", 0), Hook) as hook:
        threading.Thread(target=hook.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{hook.server_port}/secret", posts
        hook.shutdown()


def test_the_webhook_gets_each_stall_failure_and_finish_once_and_keeps_to_the_rate(logs):
    logs.write(logs.worked_example(), name="before")
    options = {"log_dir": str(logs.folder), "stall_after": 0.3}
    with receiver(500, 429) as (hook, posts):
        with (
            service(logs.folder, "--webhook", hook) as url,
            live_job("<!channel>", **options) as hangs,
            live_job("raises", **options) as raises,
        ):
            ids = wait_for(lambda: len(runs := listed(url)) == 3 and {run["id"]: name for name, run in runs.items()})
            # Both stalls are over before the log's next snapshot.
            hangs.tell("for _ in 'ab':\n  with run.time('data_wait'): time.sleep(1.2)\nraise SystemExit")
            raises.tell("1 / 0")
            wait_for(lambda: len(posts) == 4)
        with service(logs.folder, "--webhook", hook) as url:
            logs.write(logs.worked_example(), name="after")
            wait_for(lambda: len(posts) >= 5)
    events = sorted((ids.get(post["run"], "after"), post["event"]) for post in posts)
    stalls = [("<!channel>", "stalled")] * 2
    assert events == [("<!channel>", "finished"), *stalls, ("after", "finished"), ("raises", "failed")]
    assert all("<" not in post["text"] and post["event"] in post["text"] for post in posts)
    assert posts[0]["after"] >= 2 and min(post["after"] for post in posts) >= 1


def test_a_wrong_guess_at_an_end_is_corrected(logs, tmp_path):
    with receiver() as (hook, posts), service(logs.folder, "--webhook", hook):
        whole = logs.write(logs.worked_example(), folder=tmp_path / "elsewhere")
        logs.folder.mkdir()
        (logs.folder / whole.name).write_text("".join(whole.read_text().splitlines(keepends=True)[:-1]))
        wait_for(lambda: posts)
        (logs.folder / whole.name).write_text(whole.read_text())
        wait_for(lambda: len(posts) == 2)
    assert [(post["event"], post.get("corrects")) for post in posts] == [("killed", None), ("finished", "killed")]
    assert "finished, and not killed as was posted" in posts[1]["text"] and posts[0]["run"] == posts[1]["run"]


def test_a_run_keeps_its_id_when_the_log_of_its_first_attempt_is_deleted(logs):
    first = logs.write(logs.train().steps(10, 1).die())
    with service(logs.folder) as url:
        before = listed(url)["digits"]["id"]
        logs.write(logs.script().do("resume", 10).open("train").steps(5, 1))
        wait_for(lambda: listed(url)["digits"]["summary"].get("attempts") == 2)
    first.unlink()
    with service(logs.folder) as url:
        assert [(run["id"], run["global_step"]) for run in listed(url).values()] == [(before, 15)]


@pytest.fixture(params=["job", "service"])
def guarded(request, logs):
    if request.param == "job":
        with live_job(serve=0, serve_auth=("me", "pw")) as job:
            yield job.url
    else:
        with service(logs.folder, env=os.environ | {"STEPTARE_SERVE_AUTH": "me:pw"}) as url:
            yield url


AUTH = {"Authorization": "Basic " + base64.b64encode(b"me:pw").decode()}


def test_the_password_covers_every_route_and_requests_past_the_limits_are_refused(guarded):
    for path in ("/", "/metrics", "/api/runs"):
        assert [ask(guarded, path, **headers)[0] for headers in ({}, {"Authorization": "Basic bWU6cA=="}, AUTH)] == [
            401,
            401,
            200,
        ]
        assert ask(guarded, path, "POST", **AUTH)[0] == 405
    assert [ask(guarded, "/../../etc/passwd", **headers)[0] for headers in ({}, AUTH)] == [401, 404]
    assert ask(guarded, "/", Content_Length="1000000000", **AUTH)[0] == 413
    assert ask(guarded, "/?" + "x" * 9000, **AUTH)[0] == 414
    assert ask(guarded, "/", Cookie="x" * 100_000, **AUTH)[0] == 431
    assert b"Steptare" in gzip.decompress(ask(guarded, "/", Accept_Encoding="gzip", **AUTH)[1])


def test_clients_that_stall_or_sit_idle_do_not_block_a_scrape(guarded):
    host, port = guarded.removeprefix("http://").split(":")
    with contextlib.ExitStack() as clients:
        for number in range(700):
            client = clients.enter_context(socket.create_connection((host, int(port))))
            client.sendall(b"GET /metrics HTTP/1.1\r\nHost" * (number < 200))
        assert ask(guarded, "/metrics", **AUTH)[0] == 200
        # The latest of those that stall has not had to time out for that.
        latest = clients.enter_context(socket.create_connection((host, int(port))))
        latest.sendall(b"GET /")
        assert ask(guarded, "/metrics", **AUTH)[0] == 200 and not select.select([latest], [], [], 0)[0]


def test_bad_options_are_refused_with_their_cause(logs, command):
    path = logs.write(logs.worked_example())
    assert "is no folder" in command.refusal("serve", path)
    assert "remote address" in command.refusal("serve", "s3://bucket/runs")
    assert "https://" in command.refusal("serve", logs.folder, "--webhook", "file:///secret")
    assert "no such folder" in command.refusal("top", logs.folder / "nowhere")
    with service(logs.folder) as url:
        assert "in use" in command.refusal("serve", logs.folder, "--listen", url)
    assert "no list of runs" in command.refusal("top", url)


def test_top_prints_the_same_of_a_folder_and_of_its_service(logs, command):
    logs.write(logs.worked_example(), name="a\x1b[2Jb")
    logs.write(logs.worked_example().die())
    with service(logs.folder) as url:
        text = command("top", url, "--once").stdout
    assert text == command("top", logs.folder).stdout and "\x1b" not in text
    assert re.search(r"digits\S+ +killed +20 samples/s +4 +compile, 3.00×", text)


def test_top_moves_in_a_real_terminal_and_gives_it_back(logs, command):
    logs.write(logs.worked_example())
    ours, its = pty.openpty()
    fcntl.ioctl(its, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    mode, shown = termios.tcgetattr(its), ""

    def screen():
        nonlocal shown
        while select.select([ours], [], [], 0.1)[0]:
            shown += os.read(ours, 1 << 16).decode(errors="replace")
        return re.sub(r"\x1b\[[\d?]*[a-zA-Z]", "", shown.rpartition("\x1b[H")[2])

    def step():
        return (found := re.search(r"job\S+ +running +[\d,.]+ samples/s +([\d,]+)", screen())) and found[1]

    options = {"stdin": its, "stdout": its, "env": os.environ | {"TERM": "xterm"}}
    with live_job(log_dir=str(logs.folder)), running([command.program, "top", logs.folder], **options) as top:
        first = wait_for(step)
        wait_for(lambda: step() not in (None, first))
        os.write(ours, b"\x1b[B")
        wait_for(lambda: "compile cost 8 s" in screen())
        assert len(lines := screen().replace("\r", "").splitlines()) <= 24 and max(map(len, lines)) <= 100
        os.write(ours, b"/dig\n")
        wait_for(lambda: "1 run" in screen())
        os.write(ours, b"q")
        assert top.wait(10) == 0
    screen()
    assert shown.endswith("\x1b[?1049l") and termios.tcgetattr(its) == mode
