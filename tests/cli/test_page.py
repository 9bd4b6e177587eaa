"""The live page and the service's, in a real Chromium."""

import contextlib
import http.server
import re
import signal
import subprocess
import sys
import threading

import pytest
from browser import chromium
from servers import get, live_job, service, wait_for

NAME = "</title><img src=x onerror=alert(1)>\"'&amp;#? 数"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


@pytest.fixture
def tab(browser):
    browser.call("Page.navigate", url="about:blank")
    browser.resize(1200, 900)
    browser.errors.clear()
    browser.requests.clear()
    return browser


@contextlib.contextmanager
def behind_a_prefix(url):
    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path.startswith("/user/proxy") else 404)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(get(f"{url}/{self.path.removeprefix('/user/proxy')}").encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/user/proxy"
        server.shutdown()


def expect_the_reports_figures(tab, report):
    for card, row in {"#net b": "net samples/s", "#gross b": "gross samples/s"}.items():
        assert tab.text(card) == re.search(rf"{row} +(\S+)", report)[1]
    assert report.startswith(tab.text("[id='The%20account'] pre"))


def test_the_flame_graph_is_as_wide_as_its_shares_on_any_screen(tab, tmp_path):
    (tmp_path / "job.py").write_text(
        "import time, steptare\n"
        "def log(): time.sleep(0.01)\n"
        "with steptare.Run(serve=0) as run:\n"
        "    print(run.address, flush=True)\n"
        "    for _ in run.loop('train', range(60_000)): log()\n"
    )
    with subprocess.Popen([sys.executable, "job.py"], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as job:
        try:
            tab.open(f"http://{job.stdout.readline().strip()}/")
            box = "[...document.querySelectorAll('.flames span')].find(each => each.textContent == 'log (job.py:2)')"
            tab.until(f"!!{box} && document.querySelector('#Lines')?.textContent.includes('job.py:2 in log')")
            for width in (1200, 380):
                tab.resize(width, 900)
                assert 0.8 < tab(f"{box}.offsetWidth / document.querySelector('.flames').offsetWidth") <= 1
                assert tab("document.documentElement.scrollWidth") <= width
        finally:
            job.kill()


def test_a_jobs_page_moves_keeps_the_readers_place_and_says_when_the_job_has_ended(tab, logs, command):
    with live_job(NAME, serve=0, log_dir=str(logs.folder)) as job:
        tab.open(job.url)
        # Other tests share the cores.
        codes = "[...document.querySelectorAll('.finding p:first-child b')].map(code => code.textContent)"
        own = f"{codes}.filter(code => !['cpu_contention', 'slowdown'].includes(code))"
        tab.until(f"!!document.querySelector('#now') && {own}.length > 0")
        assert (tab.text("h1"), tab.text(".badge"), tab(own)[0]) == (NAME, "running", "data_wait")
        tab("document.querySelector('details').open = true; document.querySelector('nav a').focus(); scrollTo(0, 300)")
        before = tab.text("#wall")
        wait_for(lambda: tab.text("#wall") != before)
        assert tab("[document.querySelector('details').open, document.activeElement.text]") == [True, "1 min"]
        assert tab("scrollY") >= 300
        tab.press("Enter", 13, "\r")
        tab.until("document.querySelector('[aria-current]')?.text == '1 min'")
        tab.resize(360, 700)
        assert tab("document.documentElement.scrollWidth") <= 360
        job.tell("end")
        tab.until("document.querySelector('.badge').textContent == 'finished'")
        expect_the_reports_figures(
            tab, wait_for(lambda: "no end" not in (text := command("report", logs.folder).stdout) and text)
        )
        assert tab.errors == [] and all(url.startswith((job.url, "data:")) for url in tab.requests)
    assert "has ended" in tab.until("document.querySelector('#gone').textContent")


def test_the_service_lists_searches_sorts_opens_and_overlays_behind_a_prefix(tab, logs, command):
    logs.two_ranks(name=NAME)
    logs.write(logs.worked_example())
    names = "[...document.querySelectorAll('tbody a')].map(link => link.text)"
    with service(logs.folder) as direct, behind_a_prefix(direct) as url, live_job("live", log_dir=str(logs.folder)):
        tab.open(url)
        wait_for(lambda: tab(names) == ["live", "digits", NAME])
        tab("document.querySelector('[type=search]').focus(); document.querySelector('[value^=digits]').click()")
        before = tab.text("tbody tr")
        wait_for(lambda: tab.text("tbody tr") != before)
        assert tab("document.querySelector('[value^=digits]').checked")
        tab.call("Input.insertText", text="FINISHED")
        wait_for(lambda: tab(names) == ["digits", NAME])
        tab("document.querySelector('th a').click()")
        wait_for(lambda: tab(names) == [NAME, "digits"])
        tab(
            "document.querySelectorAll(':not(:checked)[type=checkbox]').forEach(box => box.click());"
            "document.querySelector('button').click()"
        )
        assert tab.until("document.querySelector('[id^=Net]')?.querySelectorAll('path').length") == 2
        tab("document.querySelectorAll('h1 a')[1].click()")
        tab.until("!!document.querySelector('#net')")
        assert tab.text("h1") == NAME and tab("document.querySelectorAll('.ranks span').length") == 2
        expect_the_reports_figures(tab, command("report", logs.folder, "--run", NAME).stdout)
        assert tab.errors == [] and all(each.startswith((url, "data:")) for each in tab.requests)


def test_of_1024_ranks_the_odd_one_stands_out_in_light_and_dark(tab, logs):
    well = logs.write(logs.train().snapshot().steps(10, 1, samples=1), RANK=0, WORLD_SIZE=1024).read_text()
    for rank in range(1, 1024):
        text = well.replace('"rank":0', f'"rank":{rank}').replace('"replica":0', f'"replica":{rank}')
        (logs.folder / f"{rank}.jsonl").write_text(
            text.replace('"outcome":"finished"', '"outcome":"failed"') if rank == 700 else text
        )
    with service(logs.folder) as url:
        tab.open(url)
        assert "1,024" in tab("[...document.querySelectorAll('.runs td')].map(cell => cell.textContent)")
        tab.open(f"{url}/?run=digits")
        assert tab("[...document.querySelectorAll('.ranks .odd')].map(cell => cell.title.split(',')[0])") == [
            "rank 700: failed"
        ]
        colours = set()
        for scheme in ("light", "dark"):
            tab.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
            colours.add(tab("getComputedStyle(document.body).backgroundColor"))
        assert len(colours) == 2


def shown(tab):
    return tab.text(".badge"), tab("document.title"), tab.text("#now b"), tab.text("#left b")


@pytest.mark.parametrize(
    ("order", "state"),
    [
        ("end", "finished"),
        (signal.SIGINT, "interrupted"),
        (signal.SIGTERM, "terminated"),
        (signal.SIGKILL, "no answer"),
    ],
)
def test_an_open_page_learns_how_its_job_ended_though_the_process_is_gone_at_once(tab, order, state):
    with live_job(serve=0, total_steps=100_000) as job:
        tab.open(job.url)
        tab.until("/^\\d/.test(document.querySelector('#left b').textContent)")
        if order == "end":
            job.tell(order)
            job.stdin.close()
        else:
            job.send_signal(order)
        job.wait(60)
    wait_for(lambda: tab.text("#gone"), seconds=10)
    figure = "unknown" if state == "no answer" else None
    assert shown(tab) == (state, f"job: {state} · Steptare", figure, figure)


def test_the_rate_of_a_job_that_hangs_falls_to_zero_and_a_stopped_one_is_not_running(tab, logs):
    with service(logs.folder) as url, live_job(serve=0, total_steps=100_000, log_dir=str(logs.folder)) as job:
        tab.open(job.url)
        tab.until("/^\\d/.test(document.querySelector('#left b').textContent)")
        job.tell("time.sleep(600)")
        wait_for(lambda: shown(tab) == ("running", "job: running · Steptare", "0", "unknown"), seconds=30 + 10)
        wait_for(lambda: re.search('"global_step":[1-9]', next(logs.folder.iterdir()).read_text()))
        job.send_signal(signal.SIGSTOP)
        tab.open(f"{url}/?run=job")
        wait_for(lambda: shown(tab) == ("stopped", "job: stopped · Steptare", "unknown", "unknown"))
        job.kill()
        tab.until("document.querySelector('.badge').textContent == 'killed'")
        next(logs.folder.iterdir()).unlink()
        tab.until("document.querySelector('main').textContent.includes('This run is gone')")
        assert tab.text("#gone") == ""


def test_ticks_outlast_a_search_and_two_runs_get_the_verdict_of_compare(tab, logs, command):
    for name, body in [("Über-10", 1), ("über-2", 0.5), ("Zeta", 1)]:
        logs.write(logs.train().steps(10, body, samples=1), name=name)
    names = "[...document.querySelectorAll('tbody a')].map(link => link.text)"
    with service(logs.folder) as url:
        tab.open(f"{url}/?sort=name")
        assert tab(names) == ["Zeta", "über-2", "Über-10"]
        tab("document.querySelector('[value^=Über]').click(); document.querySelector('button').click()")
        assert "Tick two runs" in tab.text("#ticks")
        tab("document.querySelector('[type=search]').focus()")
        tab.call("Input.insertText", text="ÜBER-2")
        tab.press("Enter", 13, "\r")
        wait_for(lambda: tab(names) == ["über-2"] and tab("location.search").startswith("?q="))
        assert "sort=name" in tab("location.search")
        tab("document.querySelector('[type=checkbox]').click(); document.querySelector('button').click()")
        verdict = tab.until("document.querySelector('#Verdict pre')?.textContent")
    text = command("compare", logs.folder, logs.folder, "--base-run=Über-10", "--run=über-2").stdout
    assert "2.000" in verdict and "faster" in verdict and text.endswith(verdict)
