"""The live page and the service's, in a real Chromium."""

import contextlib
import http.server
import re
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


def test_a_jobs_page_moves_keeps_the_readers_place_and_says_when_the_job_is_gone(tab, logs, command):
    with live_job(NAME, serve=0, log_dir=str(logs.folder)) as job:
        tab.open(job.url)
        tab.until("!!document.querySelector('#now') && !!document.querySelector('.finding')")
        assert (tab.text("h1"), tab.text(".badge"), tab.text(".finding p b")) == (NAME, "running", "data_wait")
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
    assert "is gone" in tab.until("document.querySelector('#gone').textContent")


def test_the_service_lists_searches_sorts_opens_and_overlays_behind_a_prefix(tab, logs, command):
    logs.two_ranks(name=NAME)
    logs.write(logs.worked_example())
    names = "[...document.querySelectorAll('tbody a')].map(link => link.text)"
    with service(logs.folder) as direct, behind_a_prefix(direct) as url, live_job("live", log_dir=str(logs.folder)):
        tab.open(url)
        wait_for(lambda: tab(names) == ["live", "digits", NAME])
        tab("document.querySelector('[type=search]').focus(); document.querySelector('[value=digits]').click()")
        before = tab.text("tbody tr")
        wait_for(lambda: tab.text("tbody tr") != before)
        assert tab("document.querySelector('[value=digits]').checked")
        tab.call("Input.insertText", text="FINISHED")
        wait_for(lambda: tab(names) == ["digits", NAME])
        tab("document.querySelector('th a').click()")
        wait_for(lambda: tab(names) == [NAME, "digits"])
        tab(
            "document.querySelectorAll('[type=checkbox]').forEach(box => box.click());"
            "document.querySelector('button').click()"
        )
        assert tab.until("document.querySelector('[id^=Net]')?.querySelectorAll('path').length") == 2
        tab("document.querySelector('h1 a').click()")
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
