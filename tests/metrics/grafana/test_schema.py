"""The dashboards' JSON, against Grafana's published types (schema/) and against its generator."""

import copy
import json
import subprocess
import sys

import jsonschema
import pytest
from grafana_model import DASHBOARDS, GRAFANA


def parts(dashboard):
    """(name in schema/types.ts, value) for each part that Grafana types apart."""
    dashboard = copy.deepcopy(dashboard)
    for annotation in dashboard.pop("annotations")["list"]:
        yield "query", annotation.pop("target")
        yield "annotation", annotation
    yield "dashboard", dashboard
    for panel in dashboard["panels"]:
        yield from (("query", target) for target in panel["targets"])
        yield f"{panel['type']}Options", panel["options"]
        defaults = panel["fieldConfig"]["defaults"]
        fields = [defaults]
        for override in panel["fieldConfig"]["overrides"]:
            fields.append(field := copy.deepcopy(defaults))
            for setting in override["properties"]:
                group, _, name = setting["id"].rpartition(".")
                (field[group] if group else field)[name] = setting["value"]
        for field in fields:
            yield "field", field
            if "custom" in field:
                yield f"{panel['type']}Custom", field["custom"]


@pytest.fixture(scope="module")
def faults(installed):
    schema = json.loads((installed["schema"] / "schema.json").read_text())
    units = json.loads((installed["schema"] / "units.json").read_text())
    root = jsonschema.Draft7Validator(schema)

    def of(dashboard):
        for name, value in parts(dashboard):
            yield from (
                f"{name}: {error.message[-300:]}"
                for error in root.evolve(schema=schema["properties"].get(name, False)).iter_errors(value)
            )
            unit = value.get("unit", value.get("yAxis", {}).get("unit", "none"))
            if unit not in units and not unit.startswith("prefix:"):
                yield f"{name}: there is no unit {unit!r}"

    return of


@pytest.mark.parametrize("name", ["run", "fleet", "ranks"])
def test_a_dashboard_agrees_with_the_published_schema(faults, name):
    assert list(faults(DASHBOARDS[name])) == []


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("fleet", '"schemaVersion"', '"schemaversion"'),
        ("fleet", '"gridPos": {"x": 0', '"gridPos": {"x": "0"'),
        ("fleet", '"type": "query"', '"type": "prometheus"'),
        ("fleet", '"type": "timeseries"', '"type": "graph"'),
        ("fleet", '"legendFormat"', '"legend"'),
        ("fleet", '"drawStyle": "line"', '"drawStyle": "lines"'),
        ("fleet", '"cellHeight": "sm"', '"cellHeight": "small"'),
        ("fleet", '"color-text"', '"colour-text"'),
        ("fleet", '"percentunit"', '"ratio"'),
        ("ranks", '"titleFormat"', '"title"'),
        ("ranks", '"graphMode": "none"', '"graphMode": "off"'),
        ("ranks", '"displayMode": "basic"', '"displayMode": "plain"'),
        ("run", '"layout": "le"', '"layout": "lt"'),
    ],
)
def test_the_schema_refuses_a_damaged_dashboard(faults, name, right, wrong):
    text = json.dumps(DASHBOARDS[name])
    assert right in text
    assert any(faults(json.loads(text.replace(right, wrong, 1))))


@pytest.mark.parametrize("name", DASHBOARDS)
def test_a_dashboard_names_no_data_source_and_every_panel_explains_itself(name):
    dashboard = DASHBOARDS[name]
    assert [variable["name"] for variable in dashboard["templating"]["list"]] == ["datasource", "run", "prefix"]
    sources = {value["datasource"]["uid"] for part, value in parts(dashboard) if "datasource" in value}
    assert sources | {panel["datasource"]["uid"] for panel in dashboard["panels"]} == {"${datasource}"}
    for panel in dashboard["panels"]:
        assert panel["description"].endswith("."), panel["title"]
        assert '"unit"' in json.dumps(panel), panel["title"]


def test_the_json_is_what_the_generator_writes(tmp_path):
    subprocess.run([sys.executable, GRAFANA / "generator", tmp_path], check=True)
    written = {path.stem: json.loads(path.read_text()) for path in tmp_path.iterdir()}
    assert written == DASHBOARDS, "run ./dev exec python metrics/grafana/generator"
