"""The page of `report --html`, in a real Chromium."""

import html
import http.server
import json
import os
import re
import subprocess
import threading

# The test's own page loads the report in a frame, and writes down what the browser made of it.
PROBE = """<iframe src="report.html" width="1100" height="800" onload="
  const page = this.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  document.querySelector('pre').textContent = JSON.stringify({
    heading: page.querySelector('h1').textContent,
    text: page.body.innerText,
    tags: [...new Set(all('*').map(element => element.localName))],
    requests: this.contentWindow.performance.getEntriesByType('resource').map(entry => entry.name),
    cards: all('.card b').map(card => card.textContent),
    lines: all('path').map(path => path.getBBox().width),
    tooltips: all('svg title').map(title => title.textContent),
    marks: all('rect.compile').map(mark => this.contentWindow.getComputedStyle(mark).fill),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  });"></iframe><pre></pre><link rel="icon" href="data:,">"""


def seen_by_chromium(folder):
    (folder / "probe.html").write_text(PROBE)
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=folder)

        def log_request(self, *_):
            asked.append(self.path)

    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    flags += "--disable-component-update --disable-sync --no-proxy-server --dump-dom"
    flags += " --no-sandbox" if os.geteuid() == 0 else ""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            address = f"http://127.0.0.1:{server.server_port}/probe.html"
            browser = [
                os.environ.get("CHROMIUM", "chromium"),
                f"--user-data-dir={folder / 'profile'}",
                "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            ]
            done = subprocess.run([*browser, *flags.split(), address], capture_output=True, text=True, timeout=180)
        finally:
            server.shutdown()
    found = re.search("<pre>(.+)</pre>", done.stdout, re.S)
    assert found, done.stderr
    return json.loads(html.unescape(found[1])), [path for path in asked if path != "/favicon.ico"]


def test_the_page_draws_the_job_makes_no_request_and_shows_names_as_text(logs, command, tmp_path):
    name = "</title></pre><img src=x><script>1</script>\"'&amp;数"
    logs.two_ranks(name=name, span=(0, 70))
    for rank in (0, 1):
        script = logs.train().do("resume", 100).compile(2, name, name, name).do("record", name, 1).snapshot()
        script.steps(10, 0.1, samples=32).do("record", name, 2).open(name).steps(1, 1)
        logs.write(script, name, span=(100, 104), RANK=rank, WORLD_SIZE=2)
    command("report", logs.folder, "--html", tmp_path / "report.html")

    page, asked = seen_by_chromium(tmp_path)
    assert asked == ["/probe.html", "/report.html"] and page["requests"] == []
    assert page["heading"] == name and f"{name}: {name}" in page["text"]
    assert not {"img", "script"} & set(page["tags"])
    assert page["cards"] == ["640", "95.14", "62 s", "74 s", "0.0206"]
    assert "lags in compile time: rank 0" in page["text"]
    assert "step 11 s (14.9 %)" in page["text"] and "other phases 1 s (1.4 %)" in page["text"]
    assert len(page["lines"]) == 3 and all(width > 0 for width in page["lines"])
    assert "65 s to 70 s, gross 640, net 640" in page["tooltips"]
    assert "attempt 2, after 30 s of downtime" in page["tooltips"]
    assert set(page["marks"]) == {"rgb(213, 94, 0)"}
    assert page["overflow"] == 0
