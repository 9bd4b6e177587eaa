"""What Grafana does with a dashboard before it draws: fill in the variables, ask Prometheus, name the series."""

import json
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
GRAFANA = ROOT / "metrics/grafana"
DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in sorted((GRAFANA / "dashboards").glob("*.json"))}


class View:
    """A dashboard that shows the `seconds` before `now`."""

    def __init__(self, server, dashboard, now, *, seconds, step, scrape_interval, run=None, prefix=None):
        self.server, self.dashboard, self.now = server, DASHBOARDS[dashboard], now
        self.range = {"start": now - seconds, "end": now}
        self.step = step
        self.variables = {variable["name"]: variable for variable in self.dashboard["templating"]["list"]}
        self.values = {
            "run": run or self.variables["run"].get("allValue"),
            "prefix": prefix or self.variables["prefix"]["current"]["value"],
            "__range": f"{seconds}s",
            "__interval": f"{step}s",
            "__rate_interval": f"{max(step + scrape_interval, 4 * scrape_interval)}s",
        }

    def filled(self, text):
        return re.sub(r"\$(\w+)", lambda match: self.values[match[1]], text)

    def lines(self, expression):
        result = self.server.api("query_range", query=self.filled(expression), step=self.step, **self.range)["result"]
        return [(series["metric"], {at: float(value) for at, value in series["values"]}) for series in result]

    def ask(self, target):
        """(labels, value) pairs at `now`."""
        if target["instant"]:
            return self.server.query(self.filled(target["expr"]), time=self.now)
        return [(labels, line[self.now]) for labels, line in self.lines(target["expr"]) if self.now in line]

    def panel(self, title):
        (panel,) = (panel for panel in self.dashboard["panels"] if panel["title"] == title)
        return panel

    def shows(self, title):
        """A table's rows, or another panel's {legend: value}, at `now`. A stat with one figure gives that, or None."""
        panel = self.panel(title)
        if panel["type"] == "table":
            return self._rows(panel)
        shown = {}
        for target in panel["targets"]:
            for labels, value in self.ask(target):
                legend = re.sub(r"{{(\w+)}}", lambda match, labels=labels: labels[match[1]], target["legendFormat"])
                assert legend not in shown, f"{title} has two series named {legend}"
                shown[legend] = _mapped(value, panel["fieldConfig"]["defaults"].get("mappings"))
        return shown.get(title) if panel["options"].get("textMode") == "value" else shown

    def _rows(self, panel):
        names = panel["transformations"][-1]["options"]["renameByName"]
        mappings = {
            override["matcher"]["options"]: setting["value"]
            for override in panel["fieldConfig"]["overrides"]
            for setting in override["properties"]
            if setting["id"] == "mappings"
        }
        rows = {}
        for target in panel["targets"]:
            column = names[f"Value #{target['refId']}"]
            for labels, value in self.ask(target):
                (key,) = labels.values()  # a second label would split the row
                rows.setdefault(key, {})[column] = _mapped(value, mappings.get(column))
        return rows

    def choices(self, name):
        series, label = re.fullmatch(
            r"label_values\((.+), (\w+)\)", self.filled(self.variables[name]["query"])
        ).groups()
        return self.server.api(f"label/{label}/values", **{"match[]": series}, **self.range)

    def marks(self):
        """{title: times} of the annotations."""
        (annotation,) = self.dashboard["annotations"]["list"]
        return {
            annotation["titleFormat"].replace("{{prefix}}", labels["prefix"]): [at for at in line if line[at] > 0]
            for labels, line in self.lines(annotation["target"]["expr"])
        }


def _mapped(value, mappings):
    return mappings[0]["options"][f"{value:g}"]["text"] if mappings else value
