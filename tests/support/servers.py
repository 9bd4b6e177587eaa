"""Real servers on loopback, for tests."""

import contextlib
import json
import socket
import subprocess
import sys
import time
import urllib.parse
import urllib.request

# Two ranks, whose store takes a port of its own choosing.
TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
]

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


_claims = []


def free_port(count=1):
    """The first of `count` ports that no other test gets, below those that the system gives out by itself."""
    for first in range(20_000, 32_000, 8):
        # The claim is a name that one process at a time can hold, and that goes with it.
        with contextlib.suppress(OSError), contextlib.ExitStack() as probes:
            claim = probes.enter_context(socket.socket(socket.AF_UNIX))
            claim.bind(f"\0steptare-test-port-{first}")
            for port in range(first, first + count):
                probes.enter_context(socket.socket()).bind(("127.0.0.1", port))
            _claims.append(claim.dup())
            return first
    raise OSError("no port is free")


def get(url, timeout=10):
    with _direct.open(url, timeout=timeout) as reply:
        return reply.read().decode()


def wait_for(condition, seconds=60):
    """Returns the first true result of `condition`; a server that is not up yet counts as false."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if result := condition():
                return result
        time.sleep(0.05)
    raise TimeoutError(f"not within {seconds} s: {condition}")


@contextlib.contextmanager
def running(command, **options):
    """A process that ends with the block."""
    with subprocess.Popen([str(word) for word in command], **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def service(*words, listen="0", program="steptare", **options):
    """The address of `steptare serve`."""
    with running(
        [program, "serve", *words, "--listen", listen], stderr=subprocess.PIPE, text=True, **options
    ) as process:
        yield process.stderr.readline().split()[-1].rstrip("/")


LIVE_JOB = """
import os, select, sys, time, steptare
with steptare.Run(**eval(sys.argv[1])) as run:
    print(run.address, flush=True)
    for step in run.loop("train", (time.sleep(0.016) or step for step in range(100_000))):
        with run.part("forward"):
            time.sleep(0.004)
        run.add(samples=8)
        run.record("loss", 1 / (step + 1))
        if select.select([0], [], [], 0)[0]:
            if (order := os.read(0, 1000)) == b"end":
                break
            exec(order)
os.read(0, 1)
"""


@contextlib.contextmanager
def live_job(name="job", **options):
    """It trains at about 400 samples/s, mostly waits for data, and does what `tell` gives it: "end", or Python."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "bufsize": 0}
    with running([sys.executable, "-c", LIVE_JOB, repr({"name": name, **options})], **pipes) as job:
        job.url = f"http://{job.stdout.readline().decode().strip()}"
        job.tell = lambda order: job.stdin.write(order.encode())
        yield job


class Prometheus:
    def __init__(self, address):
        self.address = address

    def api(self, path, **parameters):
        return json.loads(get(f"http://{self.address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"))["data"]

    def query(self, expression, **parameters):
        """An instant query, as (labels, value) pairs."""
        result = self.api("query", query=expression, **parameters)["result"]
        return [(series["metric"], float(series["value"][1])) for series in result]


@contextlib.contextmanager
def prometheus(folder, config=None):
    """A Prometheus that keeps its data in `folder`/data."""
    address = f"127.0.0.1:{free_port()}"
    (folder / "prometheus.yml").write_text(json.dumps(config or {}))
    command = [
        "prometheus",
        f"--config.file={folder / 'prometheus.yml'}",
        f"--storage.tsdb.path={folder / 'data'}",
        "--storage.tsdb.retention.time=100y",
        f"--web.listen-address={address}",
    ]
    with open(folder / "prometheus.log", "w") as log, running(command, stderr=log):
        wait_for(lambda: get(f"http://{address}/-/ready"))
        yield Prometheus(address)
