"""The dashboards, on a real Prometheus that scrapes only `steptare serve`."""

import time

import pytest
import servers
from grafana_model import DASHBOARDS, View


def test_they_show_a_live_job_of_two_ranks_that_nobody_can_scrape(tmp_path):
    options = {"log_dir": str(tmp_path / "runs"), "world_size": 2, "run_id": "job"}
    with (
        servers.service(tmp_path / "runs") as url,
        servers.live_job(rank=0, **options) as first,
        servers.live_job(rank=1, **options),
    ):
        scraping = {"job_name": "serve", "scrape_interval": "1s", "static_configs": [{"targets": [url[7:]]}]}
        with servers.prometheus(tmp_path, {"scrape_configs": [scraping]}) as server:
            servers.wait_for(lambda: server.query('changes(steptare_world_steps_total{prefix="train"}[1m]) > 1'))

            def page(name):
                return View(server, name, int(time.time()), seconds=60, step=1, scrape_interval=3, run="job")

            for name, dashboard in DASHBOARDS.items():
                for panel in dashboard["panels"]:
                    page(name).shows(panel["title"])
            run = page("run")
            assert (run.shows("State"), run.shows("Figures are for")) == ("running", "whole job")
            assert run.shows("Net samples/s") > 0
            assert run.shows("Net samples/s") == pytest.approx(page("ranks").shows("Job net samples/s"), rel=0.1)
            assert run.shows("Samples per second")["net"] > 0 and "data_wait" in run.shows("Findings")
            assert "forward" in run.shows("Parts of a step") and page("ranks").shows("Reporting") == 2
            first.kill()
            servers.wait_for(lambda: page("run").shows("State") == "killed")
