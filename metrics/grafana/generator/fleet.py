"""The Fleet dashboard: every run in one table, the largest tare first."""

from panels import COLOURS, Column, Json, chart, dashboard, fixed, levels, shown_as, table, variable, words
from promql import SOURCES, STATES, Runs

RUNS = Runs('run=~"$run"')
OPEN_RUN = (
    "/d/steptare-run?var-run=${__value.raw:percentencode}"
    "&${datasource:queryparam}&${prefix:queryparam}&${__url_time_range}"
)


def build() -> Json:
    seconds = shown_as("s", 1)
    columns = [
        Column("State", RUNS.state(), words(STATES)),
        Column("Tare", RUNS.tare(), seconds),
        Column(
            "Tare share", RUNS.tare(as_share=True), shown_as("percentunit", 1, **levels((0.1, "orange"), (0.25, "red")))
        ),
        Column("Compile", RUNS.total("time_seconds_total", 'category="compile"'), seconds),
        Column("Checkpoint", RUNS.total("time_seconds_total", 'category="checkpoint"'), seconds),
        Column("Compiles", RUNS.compiles(), shown_as("none", 0)),
        Column("Net samples/s", RUNS.rate_to_date("samples", "net"), shown_as("short", **fixed(COLOURS["net"]))),
        Column("Gross samples/s", RUNS.rate_to_date("samples", "gross"), shown_as("short", **fixed(COLOURS["gross"]))),
        Column("Net tokens/s", RUNS.rate_to_date("tokens", "net"), shown_as("short")),
        Column("Data wait", RUNS.data_wait_share_to_date(), shown_as("percentunit", 1, **levels((0.25, "orange")))),
        Column("Ranks", RUNS.ranks(), shown_as("none", 0)),
        Column("Figures are for", RUNS.source(), words(SOURCES)),
    ]
    runs = table(
        "Runs, by time lost to tare",
        "Every run seen in the time range, with its totals since the process started. Tare is gross less net: "
        "compiles, checkpoints, preparation and nested phases. Without the world view, times are the worst rank's.",
        "run",
        {"custom.minWidth": 160, "links": [{"title": "Open this run", "url": OPEN_RUN}]},
        columns,
        sort_by="Tare",
    )
    rates = chart(
        "Net samples per second",
        "The speed of each run, with its tare taken off.",
        {"{{run}}": RUNS.job_rate("samples", "net")},
        shown_as("short", min=0),
    )
    compiling = chart(
        "Share of time compiling",
        "The share of each run's wall time in blocking compiles, over all prefixes.",
        {"{{run}}": RUNS.time_share("category", 'category="compile"')},
        shown_as("percentunit", min=0, max=1),
    )
    prefixes = RUNS.series("net_seconds_total", 'prefix!="none"')
    return dashboard(
        "Fleet",
        "Every run in one table, sorted by the time it lost to tare.",
        since="6h",
        refresh="1m",
        variables=[
            variable("run", "The runs to list.", "steptare_finished", many=True),
            variable("prefix", "The phase whose figures are shown.", prefixes, first="train"),
        ],
        rows=[(11, [(24, runs)]), (9, [(12, rates), (12, compiling)])],
    )
