"""The metrics and labels that the queries use are those that the library exports. A misspelt one gives no error."""

import os
import re
import subprocess
from collections import defaultdict
from pathlib import Path

import known_runs
import pytest
import yaml
from grafana_model import DASHBOARDS, GRAFANA

SELECTOR = re.compile(r"(?<![\w:])(steptare_\w+)(?:{([^}]*)})?")
MATCHER = re.compile(r'(\w+)(=~|!=|=)"([^"]*)"')
GROUPING = re.compile(r"\b(?:by|on|ignoring) \(([^)]*)\)")
TARGET_LABELS = {"job", "instance"}  # added by Prometheus


def labels_of(page):
    """{metric: {label: values}}"""
    metrics = defaultdict(lambda: defaultdict(set))
    for name, labels in set(re.findall(r"^(\w+){(.*)}", page, re.MULTILINE)):
        for label, _, value in MATCHER.findall(labels):
            metrics[name][label].add(value)
    return dict(metrics)


@pytest.fixture(scope="module")
def exported():
    program = Path(os.environ["STEPTARE_BIN"], "tests/metrics/grafana/every_series")
    return labels_of(subprocess.run([program], stdout=subprocess.PIPE, text=True, check=True).stdout)


def faults(expression, exported):
    for name, matchers in SELECTOR.findall(expression):
        if name not in exported:
            yield f"no metric {name}"
            continue
        for label, _, values in MATCHER.findall(matchers):
            if label not in exported[name]:
                yield f"no label {label} on {name}"
            elif not values.startswith("$") and not set(values.split("|")) <= exported[name][label]:
                yield f"no {label} {values} on {name}"
    known = TARGET_LABELS.union(*exported.values())
    for labels in GROUPING.findall(expression):
        yield from (f"no label {label}" for label in labels.split(", ") if label not in known)


def expressions():
    for dashboard in DASHBOARDS.values():
        yield from (target["expr"] for panel in dashboard["panels"] for target in panel["targets"])
        yield from (annotation["target"]["expr"] for annotation in dashboard["annotations"]["list"])
        yield from (variable["query"] for variable in dashboard["templating"]["list"])
    for path in (GRAFANA / "rules").iterdir():
        yield from (rule["expr"] for group in yaml.safe_load(path.read_text())["groups"] for rule in group["rules"])


def test_every_query_and_rule_uses_exported_names(exported):
    assert {fault for expression in expressions() for fault in faults(expression, exported)} == set()


@pytest.mark.parametrize(
    ("expression", "fault"),
    [
        ("rate(steptare_sample_total[5m])", "no metric steptare_sample_total"),
        ('steptare_world_size{rank="0"}', "no label rank on steptare_world_size"),
        ('steptare_world_ranks{state=~"dead|lost"}', "no state dead|lost on steptare_world_ranks"),
        ("sum by (phase) (steptare_steps_total)", "no label phase"),
    ],
)
def test_a_misspelt_name_is_found(exported, expression, fault):
    assert list(faults(expression, exported)) == [fault]


def test_the_known_runs_have_exactly_the_labels_of_a_real_scrape(exported):
    for name, labels in labels_of(known_runs.openmetrics()).items():
        assert labels.keys() - TARGET_LABELS == exported[name].keys(), name
