"""The Run dashboard: how fast one run trains, and where the rest of its time goes."""

import causes
from panels import COLOURS, Json, bars, chart, dashboard, fixed, heatmap, levels, marks, shown_as, stat, variable, words
from promql import PREFIX, SOURCES, STALLED_AFTER_SECONDS, STATES, Runs, latest, over, rate

RUN = Runs('run="$run"')
SHARE = shown_as("percentunit", min=0, max=1)
PER_SECOND = shown_as("short", min=0)
COMPILE_MARKS = marks("Compiles", RUN.compile_marks(), "Compile in {{prefix}}")
PREFIX_CHOICE = variable(
    "prefix", "The phase whose rates are shown.", RUN.series("net_seconds_total", 'prefix!="none"'), first="train"
)


def _headline() -> list[tuple[int, Json]]:
    net = stat(
        "Net samples/s",
        "Samples over net time, since the process started. Net leaves out compiles, checkpoints, preparation and "
        "nested phases.",
        RUN.rate_to_date("samples", "net"),
        shown_as("short", **fixed(COLOURS["net"])),
    )
    gross = stat(
        "Gross samples/s",
        "Samples over what a stopwatch around the phase shows, since the process started.",
        RUN.rate_to_date("samples", "gross"),
        shown_as("short", **fixed(COLOURS["gross"])),
    )
    tare = stat(
        "Lost to tare",
        "The share of gross time that went to compiles, checkpoints, preparation and nested phases.",
        RUN.tare(as_share=True),
        shown_as("percentunit", 1, **levels((0.1, "orange"), (0.25, "red"))),
    )
    compile_time = stat(
        "Compile time",
        "Blocking compile time of this prefix, since the process started.",
        RUN.total("time_seconds_total", 'category="compile"'),
        shown_as("s", 1),
    )
    compiles = stat(
        "Compiles", "Blocking compiles of this prefix, on the rank that had most.", RUN.compiles(), shown_as("none", 0)
    )
    step = stat("Step", "The global step.", latest(RUN.series("global_step")), shown_as("locale", 0))
    age = stat(
        "Last step age",
        "The time since any rank ended a step of any prefix. Empty once the run is finished or gone.",
        RUN.last_step_age(),
        shown_as("s", 1, **levels((STALLED_AFTER_SECONDS, "red"))),
    )
    state = stat(
        "State",
        "Stalled: by the job's own watchdog, or no step for ten minutes. "
        "Gone: the series ended before a scrape saw the run finish.",
        RUN.state(),
        words(STATES),
    )
    return [(3, panel) for panel in (net, gross, tare, compile_time, compiles, step, age, state)]


def _net_and_gross(work: str, about: str, empty: str = "No data") -> Json:
    rates = {basis: RUN.job_rate(work, basis) for basis in ("net", "gross")}
    colours = {basis: COLOURS[basis] for basis in rates}
    return chart(f"{work.title()} per second", about, rates, PER_SECOND, colours=colours, beneath="net", empty=empty)


def _rates() -> list[tuple[int, Json]]:
    samples = _net_and_gross(
        "samples",
        "Net is the speed of training; gross is what a stopwatch sees. A compile takes gross down and leaves net "
        "alone. Net has a gap where the whole window was tare.",
    )
    categories = chart(
        "Time by category",
        "Where the wall time went, over all prefixes. A step's time appears when the step ends.",
        {"{{category}}": RUN.time_share("category")},
        SHARE,
        stacked=True,
        colours={name: COLOURS[name] for name in ("step", "data_wait", "compile", "checkpoint", "prepare", "other")},
    )
    return [(12, samples), (12, categories)]


def _steps() -> list[tuple[int, Json]]:
    buckets = f"sum by (run, le) ({rate(RUN.series('step_duration_seconds_bucket', PREFIX))})"
    seconds, count = (
        f"sum by (run) ({rate(RUN.series(f'step_duration_seconds_{part}', PREFIX))})" for part in ("sum", "count")
    )
    # A window without steps gives NaN, which the comparison drops.
    quantiles = {f"p{percent}": f"histogram_quantile({percent / 100}, {buckets}) >= 0" for percent in (50, 90, 99)}
    times = chart(
        "Step time",
        "Net time of a step, its fetch included, over all ranks. The mean is exact; quantiles are estimated from "
        "buckets that are up to 2.5 times apart.",
        {"mean": over(seconds, count), **quantiles},
        shown_as("s", min=0),
        colours={"mean": "green", "p50": "blue", "p90": "yellow", "p99": "orange"},
    )
    spread = heatmap("Step time spread", "Steps per second in each bucket of net step time.", buckets, "s")
    waiting = chart(
        "Data wait",
        "The share of net time spent fetching, on the worst rank. On an accelerator the host may wait while the "
        "device works, so device idle is the real loss.",
        {
            "data wait": f"max by (run) ({RUN.data_wait_share()})",
            "device idle": f"max by (run) ({RUN.device_idle_share()})",
        },
        SHARE,
        colours={"data wait": COLOURS["data_wait"], "device idle": "orange"},
    )
    return [(8, times), (8, spread), (8, waiting)]


def _work() -> list[tuple[int, Json]]:
    tokens = _net_and_gross(
        "tokens", "Real tokens, without padding, over net and over gross time.", "No tokens reported"
    )

    def padding_of(view: str) -> str:
        real, padded = (
            f"sum by (run) ({rate(RUN.series(f'{view}{work}_total', PREFIX))})" for work in ("tokens", "padded_tokens")
        )
        return f"1 - {over(f'({real} > 0)', padded)}"

    peak = RUN.series("peak_flops_per_second")
    job_peak = f"max by (run) ({RUN.series('world_peak_flops_per_second')})"
    own_mfu = over(f"({RUN.per_second('flops', 'net')})", peak, "ignoring (prefix)")
    use = chart(
        "Padding share and MFU",
        "Padding: the positions that hold no real token. MFU: reported FLOPs per net second, over the peak of all "
        "ranks; it needs flops and peak_flops_per_second.",
        {
            "padding": RUN.job(padding_of("world_"), padding_of("")),
            "MFU": RUN.job(over(RUN.world_rate("flops", "net"), job_peak), f"avg by (run) ({own_mfu})"),
        },
        SHARE,
        colours={"padding": "orange", "MFU": "green"},
        empty="No padded tokens or FLOPs reported",
    )
    losses = RUN.series("scalar", 'name="loss"')
    loss = chart(
        "Loss",
        "The scalar named loss, for each prefix, as the mean of the ranks that record it.",
        {"{{prefix}}": f"avg by (run, prefix) ({losses})"},
        shown_as("none"),
        colours={"train": "green", "eval": "orange"},
        empty="No loss recorded",
    )
    return [(8, tokens), (8, use), (8, loss)]


def _totals() -> list[tuple[int, Json]]:
    totals = bars(
        "Time of this prefix",
        "Seconds in each category since the process started. Nested phases have their own prefix.",
        "{{category}}",
        RUN.total("time_seconds_total", by="category"),
        shown_as("s", 1),
    )
    prefixes = chart(
        "Time by prefix",
        "Which phase had the wall time. Time outside every phase is none.",
        {"{{prefix}}": RUN.time_share("prefix")},
        SHARE,
        stacked=True,
        colours={"train": "green", "eval": COLOURS["nested"], "none": COLOURS["other"]},
    )
    scalars = RUN.series("scalar", PREFIX, 'name!="loss"')
    others = chart(
        "Other scalars",
        "Every other scalar of this prefix, such as the learning rate. Click a name to see it alone.",
        {"{{name}}": f"avg by (run, name) ({scalars})"},
        shown_as("none"),
        empty="No other scalar recorded",
    )
    return [(8, totals), (8, prefixes), (8, others)]


def _trust() -> list[tuple[int, Json]]:
    qualities = {0: ("off", "red"), 1: ("partial", "orange"), 2: ("exact", "green")}

    seen = {value: RUN.series("detector_info", f'quality="{name}"') for value, (name, _) in qualities.items()}
    # The first term with a value wins: the worst quality now, or else the worst in the time range.
    terms = [*seen.items(), *((value, f"last_over_time({series}[$__range])") for value, series in seen.items())]
    detectors = stat(
        "Detectors",
        "How well each detector sees compiles, on the worst rank. A compile that none sees counts as step time.",
        "\nor ".join(f"{value} * group by (run, backend) ({term})" for value, term in terms),
        words(qualities),
        legend="{{backend}}",
        empty="none",
    )
    source = stat(
        "Figures are for",
        "Whole job: the world view of merge_ranks. Sum of ranks: each rank's own rate, added up. That sum is too low "
        "when ranks wait for each other's tare, and too high when they share a batch.",
        RUN.source(),
        words(SOURCES),
    )
    unbooked = stat(
        "Compile time not taken off",
        "Background compiles ran beside the loop. Late ones were reported after their time was booked.",
        latest(RUN.series("unbooked_compile_seconds_total"), "run, kind"),
        shown_as("s", 1),
        legend="{{kind}}",
    )
    limit = stat(
        "Recompile limit",
        "Once torch.compile reaches its limit for a function, new shapes run uncompiled.",
        latest(RUN.series("recompile_limit_reached")),
        words({0: ("not reached", "text"), 1: ("reached", "red")}),
    )
    errors = stat(
        "Steptare errors",
        "Misuse and exporter faults, over all ranks. The job's log says what they were.",
        f"sum by (run) {latest(RUN.series('errors_total'), 'run, rank, kind')}",
        shown_as("none", 0, **levels((1, "orange"))),
    )
    return [(6, detectors), (4, source), (6, unbooked), (4, limit), (4, errors)]


def build() -> Json:
    return dashboard(
        "Run",
        "How fast one run trains, and where the rest of its time goes.",
        since="30m",
        refresh="10s",
        variables=[variable("run", "The run's name.", "steptare_finished"), PREFIX_CHOICE],
        annotations=[COMPILE_MARKS],
        rows=[
            (3, _headline()),
            (9, _rates()),
            (8, causes.findings_and_parts(RUN)),
            (7, causes.compiling(RUN)),
            (7, _steps()),
            (7, causes.resources(RUN)),
            (7, _work()),
            (8, _totals()),
            (4, _trust()),
        ],
    )
