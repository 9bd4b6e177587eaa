"""The Prometheus configuration, Grafana's provisioning and the compose file fit together, on loopback."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from grafana_model import GRAFANA


def load(name):
    return yaml.safe_load((GRAFANA / name).read_text())


@pytest.fixture(scope="module")
def services(installed):
    """As Docker Compose understands them. `config` only reads the file, and needs no Docker."""
    command = [installed["programs"] / "docker-compose", "-f", GRAFANA / "compose.yaml", "config", "--format=json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["services"]


def on_the_host(service, path):
    (mount,) = (mount for mount in service["volumes"] if Path(path).is_relative_to(mount["target"]))
    assert mount["read_only"]
    return Path(mount["source"]) / Path(path).relative_to(mount["target"])


def flags(service):
    return dict(flag.split("=") for flag in service["command"])


def test_promtool_accepts_the_configuration_and_its_rules():
    result = subprocess.run(["promtool", "check", "config", GRAFANA / "prometheus.yml"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "2 rule files found" in result.stdout


def test_both_containers_listen_on_loopback_only(services):
    prometheus, grafana = flags(services["prometheus"]), services["grafana"]["environment"]
    assert prometheus["--web.listen-address"] == "127.0.0.1:9090"
    assert grafana["GF_SERVER_HTTP_ADDR"] == "127.0.0.1"
    assert grafana["PROMETHEUS_URL"] == "http://127.0.0.1:9090"
    assert [(service["network_mode"], service.get("ports")) for service in services.values()] == [("host", None)] * 2


def test_the_prometheus_container_finds_its_configuration_and_rules(services):
    service = services["prometheus"]
    config = Path(flags(service)["--config.file"])
    rule_files = yaml.safe_load(on_the_host(service, config).read_text())["rule_files"]
    assert {on_the_host(service, config.parent / name) for name in rule_files} == set((GRAFANA / "rules").iterdir())


def test_the_grafana_container_finds_its_data_source_and_dashboards(services):
    service = services["grafana"]
    environment = service["environment"]
    assert on_the_host(service, environment["GF_PATHS_PROVISIONING"]) == GRAFANA / "provisioning"
    (provider,) = load("provisioning/dashboards/steptare.yml")["providers"]
    assert on_the_host(service, environment[provider["options"]["path"].removeprefix("$")]) == GRAFANA / "dashboards"
    (source,) = load("provisioning/datasources/steptare.yml")["datasources"]
    assert source["url"] == "$PROMETHEUS_URL"
    assert source["jsonData"]["timeInterval"] == load("prometheus.yml")["global"]["scrape_interval"]
    assert environment["GF_PLUGINS_PREINSTALL_AUTO_UPDATE"] == "false"


def test_a_link_carries_each_variable_that_fits_its_target_and_no_other():
    boards = [json.loads(path.read_text()) for path in (GRAFANA / "dashboards").iterdir()]
    kinds = {board["uid"]: {(v["name"], v.get("multi")) for v in board["templating"]["list"]} for board in boards}
    for board in boards:
        targets = {link["url"].removeprefix("/d/").partition("?")[0]: link for link in board["links"]}
        assert targets.keys() == kinds.keys() - {board["uid"]}
        for target, link in targets.items():
            carried = set(re.findall(r"\$\{(\w+):queryparam\}", link["url"]))
            assert carried == {name for name, _ in kinds[board["uid"]] & kinds[target]}
            assert not link["includeVars"]
