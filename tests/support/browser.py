"""A real Chromium, driven over its debugging pipe. It can resolve no name, so it reaches only loopback."""

import contextlib
import json
import os
import subprocess

from servers import wait_for

FLAGS = [
    *[
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-sync",
    ],
    *["--disable-component-update", "--no-proxy-server", "--remote-debugging-pipe", "--hide-scrollbars"],
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]


class Tab:
    def __init__(self, process):
        self.process, self.unread, self.asked, self.session = process, b"", 0, None
        self.errors, self.requests = [], []
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self.session = self.call("Target.attachToTarget", targetId=target, flatten=True)["sessionId"]
        for domain in ("Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.resize(1200, 900)

    def call(self, method, **parameters):
        self.asked += 1
        message = {"id": self.asked, "method": method, "params": parameters}
        self.process.stdin.write(
            json.dumps(message | ({"sessionId": self.session} if self.session else {})).encode() + b"\0"
        )
        while True:
            while b"\0" not in self.unread:
                assert (more := self.process.stdout.read(1 << 20)), "Chromium has ended"
                self.unread += more
            text, _, self.unread = self.unread.partition(b"\0")
            reply = json.loads(text)
            if reply.get("id") == self.asked:
                return reply.get("result", {})
            if reply.get("method") in ("Runtime.exceptionThrown", "Log.entryAdded", "Runtime.consoleAPICalled"):
                self.errors.append(reply["params"])
            if reply.get("method") == "Network.requestWillBeSent":
                self.requests.append(reply["params"]["request"]["url"])

    def __call__(self, script):
        return self.call("Runtime.evaluate", expression=script, returnByValue=True).get("result", {}).get("value")

    def open(self, url):
        self.call("Page.navigate", url=url)
        self.until("document.readyState == 'complete' && !!document.querySelector('footer')")

    def until(self, script):
        return wait_for(lambda: self(script))

    def text(self, selector):
        return self(f"document.querySelector({selector!r})?.textContent")

    def resize(self, width, height):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)

    def press(self, key, code, text=""):
        for kind in ("keyDown", "keyUp"):
            self.call("Input.dispatchKeyEvent", type=kind, key=key, windowsVirtualKeyCode=code, text=text)


@contextlib.contextmanager
def chromium(profile):
    program = [os.environ.get("CHROMIUM", "chromium"), f"--user-data-dir={profile}", *FLAGS]
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", *program]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        try:
            yield Tab(process)
        finally:
            process.stdin.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()
