"""Grafana's JSON for panels and dashboards."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

Json = dict[str, Any]

DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}
GRID_COLUMNS = 24
# A word has one colour in every panel.
COLOURS = {
    "net": "green",
    "gross": "blue",
    "step": "green",
    "data_wait": "yellow",
    "compile": "red",
    "checkpoint": "blue",
    "prepare": "purple",
    "nested": "orange",
    "other": "#8e8e8e",
}


def shown_as(unit: str, decimals: int | None = None, **more: Any) -> Json:
    return {"unit": unit, **({} if decimals is None else {"decimals": decimals}), **more}


def levels(*steps: tuple[float, str]) -> Json:
    """Colours a value from each bound upwards."""
    bounds = [(None, "text"), *steps]
    return {
        "color": {"mode": "thresholds"},
        "thresholds": {"mode": "absolute", "steps": [{"value": value, "color": colour} for value, colour in bounds]},
    }


def fixed(colour: str) -> Json:
    return {"color": {"mode": "fixed", "fixedColor": colour}}


def words(meanings: Mapping[int, tuple[str, str]]) -> Json:
    options = {str(value): {"text": text, "color": colour} for value, (text, colour) in meanings.items()}
    return shown_as("none", mappings=[{"type": "value", "options": options}])


def _override(name: str, properties: Json) -> Json:
    return {
        "matcher": {"id": "byName", "options": name},
        "properties": [{"id": key, "value": value} for key, value in properties.items()],
    }


def _panel(
    kind: str,
    title: str,
    description: str,
    queries: Mapping[str, str],
    *,
    defaults: Json,
    options: Json,
    overrides: Sequence[Json] = (),
    instant: bool = False,
    form: str = "time_series",
) -> Json:
    """`queries` maps each legend to its PromQL."""
    targets = [
        {
            "refId": ascii_uppercase[index],
            "datasource": DATASOURCE,
            "editorMode": "code",
            "expr": expression,
            "legendFormat": legend,
            "format": form,
            "instant": instant,
            "range": not instant,
        }
        for index, (legend, expression) in enumerate(queries.items())
    ]
    return {
        "type": kind,
        "title": title,
        "description": description,
        "datasource": DATASOURCE,
        "targets": targets,
        "fieldConfig": {"defaults": defaults, "overrides": list(overrides)},
        "options": options,
    }


def _colours(colours: Mapping[str, str]) -> list[Json]:
    return [_override(name, fixed(colour)) for name, colour in colours.items()]


_LAST = {"calcs": ["lastNotNull"], "fields": "", "values": False}
_NO_LEGEND = {"showLegend": False, "displayMode": "list", "placement": "bottom", "calcs": []}


def stat(title: str, description: str, query: str, shown: Json, *, legend: str = "", empty: str = "–") -> Json:
    """One figure or, with a legend, one for each series."""
    options = {
        "reduceOptions": _LAST,
        "graphMode": "none",
        "colorMode": "value",
        "justifyMode": "center",
        "textMode": "value_and_name" if legend else "value",
        "text": {"titleSize": 14, "valueSize": 18 if legend else 28},
        "orientation": "horizontal" if legend else "auto",
        "wideLayout": True,
        "showPercentChange": False,
        "percentChangeColorMode": "standard",
    }
    defaults = {**levels(), "noValue": empty, **shown}
    return _panel(
        "stat", title, description, {legend or title: query}, defaults=defaults, options=options, instant=True
    )


def chart(
    title: str,
    description: str,
    queries: Mapping[str, str],
    shown: Json,
    *,
    stacked: bool = False,
    colours: Mapping[str, str] | None = None,
    beneath: str = "",
    empty: str = "No data",
) -> Json:
    """The series `beneath` is drawn wide and filled, so that it shows where another lies on top of it."""
    wide = [_override(beneath, {"custom.lineWidth": 4, "custom.fillOpacity": 15})] if beneath else []
    custom = {
        "drawStyle": "line",
        "lineInterpolation": "stepBefore" if stacked else "linear",
        "lineWidth": 0 if stacked else 1 if beneath else 2,
        "fillOpacity": 80 if stacked else 0,
        "showPoints": "never" if stacked else "auto",
        "pointSize": 3,
        "spanNulls": False,
        "stacking": {"mode": "normal" if stacked else "none", "group": "A"},
    }
    return _panel(
        "timeseries",
        title,
        description,
        queries,
        defaults={"color": {"mode": "palette-classic"}, "noValue": empty, "custom": custom, **shown},
        overrides=[*_colours(colours or {}), *wide],
        options={"legend": {**_NO_LEGEND, "showLegend": True}, "tooltip": {"mode": "multi", "sort": "desc"}},
    )


def bars(title: str, description: str, legend: str, query: str, shown: Json, *, empty: str = "No data") -> Json:
    options = {
        "reduceOptions": _LAST,
        "orientation": "horizontal",
        "displayMode": "basic",
        "valueMode": "text",
        "namePlacement": "left",
        "showUnfilled": True,
        "sizing": "auto",
        "minVizWidth": 8,
        "minVizHeight": 16,
        "maxVizHeight": 40,
        "text": {"titleSize": 13, "valueSize": 14},
        "legend": _NO_LEGEND,
    }
    defaults = {"min": 0, "noValue": empty, **fixed("orange"), **shown}
    return _panel(
        "bargauge",
        title,
        description,
        {legend: f"sort_desc({query})"},
        defaults=defaults,
        overrides=_colours({name: colour for name, colour in COLOURS.items() if name not in ("net", "gross")}),
        options=options,
        instant=True,
    )


def heatmap(title: str, description: str, buckets: str, unit: str) -> Json:
    options = {
        "calculate": False,
        "color": {
            "mode": "scheme",
            "scheme": "Greens",
            "fill": "green",
            "exponent": 0.5,
            "steps": 64,
            "reverse": False,
        },
        "filterValues": {"le": 1e-9},
        "rowsFrame": {"layout": "le", "value": "steps per second"},
        "yAxis": {"unit": unit, "axisPlacement": "left"},
        "cellGap": 1,
        "showValue": "never",
        "legend": {"show": False},
        "tooltip": {"mode": "single"},
        "exemplars": {"color": "red"},
    }
    panel = _panel("heatmap", title, description, {"{{le}}": buckets}, defaults={}, options=options, form="heatmap")
    return {**panel, "maxDataPoints": 100}


@dataclass(frozen=True)
class Column:
    title: str
    query: str
    shown: Json


def table(title: str, description: str, key: str, key_shown: Json, columns: Sequence[Column], sort_by: str) -> Json:
    """One row for each value of the label `key`, the largest `sort_by` first."""
    coloured = {"custom.cellOptions": {"type": "color-text"}}
    # Spare room goes to the key's column, unless that has a width.
    width = "custom.minWidth" if "custom.width" in key_shown else "custom.width"
    overrides = [_override(key.capitalize(), key_shown)]
    for column in columns:
        has_colour = column.shown.keys() & {"color", "mappings"}
        fits_title = {width: max(90, 8 * len(column.title) + 16)}
        overrides.append(_override(column.title, {**column.shown, **fits_title, **(coloured if has_colour else {})}))
    custom = {"align": "auto", "cellOptions": {"type": "auto"}, "inspect": False}
    panel = _panel(
        "table",
        title,
        description,
        {column.title: f"max by ({key}) ({column.query})" for column in columns},
        defaults={**levels(), "noValue": "–", "custom": custom},
        overrides=overrides,
        options={
            "frameIndex": 0,
            "showHeader": True,
            "cellHeight": "sm",
            "sortBy": [{"displayName": sort_by, "desc": True}],
        },
        instant=True,
        form="table",
    )
    names = {key: key.capitalize()} | {f"Value #{t['refId']}": t["legendFormat"] for t in panel["targets"]}
    order = {name: index for index, name in enumerate(names)}
    panel["transformations"] = [
        {"id": "merge", "options": {}},
        {"id": "organize", "options": {"excludeByName": {"Time": True}, "indexByName": order, "renameByName": names}},
    ]
    return panel


def variable(name: str, description: str, series: str, *, many: bool = False, first: str = "") -> Json:
    """A choice among the values of the label `name`."""
    result: Json = {
        "type": "query",
        "name": name,
        "label": name.capitalize(),
        "description": description,
        "datasource": DATASOURCE,
        "query": f"label_values({series}, {name})",
        "refresh": 2,
        "sort": 1,
        "multi": many,
        "includeAll": many,
    }
    if many:
        result |= {"allValue": ".+", "current": {"text": "All", "value": "$__all"}}
    if first:
        result["current"] = {"text": first, "value": first}
    return result


def marks(name: str, query: str, text: str) -> Json:
    return {
        "name": name,
        "datasource": DATASOURCE,
        "enable": True,
        "iconColor": COLOURS["compile"],
        "target": {"refId": "Anno", "expr": query},
        "titleFormat": text,
    }


def _link(source: str, target: str) -> Json:
    """Fleet chooses any number of runs and the others one, so that choice does not pass between them."""
    carried = ["datasource", "prefix", *([] if "Fleet" in (source, target) else ["run"])]
    return {
        "type": "link",
        "title": target,
        "url": f"/d/steptare-{target.lower()}?" + "&".join(f"${{{name}:queryparam}}" for name in carried),
        "tags": [],
        "icon": "dashboard",
        "tooltip": "",
        "asDropdown": False,
        "targetBlank": False,
        "includeVars": False,
        "keepTime": True,
    }


def dashboard(
    name: str,
    description: str,
    *,
    since: str,
    refresh: str,
    variables: Sequence[Json],
    rows: Sequence[tuple[int, Sequence[tuple[int, Json]]]],
    annotations: Sequence[Json] = (),
) -> Json:
    """Each row is a height and its panels, each with a width."""
    panels: list[Json] = []
    y = 0
    for height, row in rows:
        x = 0
        for width, panel in row:
            panels.append({"id": len(panels) + 1, "gridPos": {"x": x, "y": y, "w": width, "h": height}, **panel})
            x += width
        if x != GRID_COLUMNS:
            raise ValueError(f"the row of {row[0][1]['title']!r} is {x} wide; its widths must add up to {GRID_COLUMNS}")
        y += height
    source = {"type": "datasource", "name": "datasource", "label": "Data source", "query": "prometheus", "refresh": 1}
    return {
        "uid": f"steptare-{name.lower()}",
        "title": f"Steptare {name}",
        "description": description,
        "tags": ["steptare"],
        "schemaVersion": 39,
        "editable": True,
        "graphTooltip": 1,
        "time": {"from": f"now-{since}", "to": "now"},
        "refresh": refresh,
        "links": [_link(name, other) for other in ("Run", "Ranks", "Fleet") if other != name],
        "templating": {"list": [source, *variables]},
        "annotations": {"list": list(annotations)},
        "panels": panels,
    }
