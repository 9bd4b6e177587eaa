"""The Ranks dashboard: who reports, who lags, and what the ranks of one job cost each other."""

from panels import COLOURS, Column, Json, bars, chart, dashboard, fixed, levels, shown_as, stat, table, variable
from promql import PREFIX, latest, over, rate
from run import COMPILE_MARKS, PER_SECOND, PREFIX_CHOICE, RUN, SHARE

NO_WORLD = "Needs merge_ranks"
MOST_LINES = 8


def _headline() -> list[tuple[int, Json]]:
    count = shown_as("none", 0)

    def lagging(title: str, cause: str, about: str) -> Json:
        series = RUN.series("world_lagging_rank", f'cause="{cause}"')
        return stat(title, about, f"max by (run) ({series})", shown_as("prefix:rank ", 0, **levels((0, "orange"))))

    absent = RUN.series("world_ranks", 'state=~"missing|dead"')
    panels = [
        stat(
            "Job net samples/s",
            "Samples of all replicas, over rank 0's time less the largest tare of each step.",
            latest(RUN.series("world_samples_per_second", PREFIX, 'basis="net"')),
            shown_as("short", **fixed(COLOURS["net"])),
        ),
        stat("Ranks", "The size of the job.", RUN.ranks(), count),
        stat(
            "Reporting",
            "The ranks whose figures are in the world view.",
            latest(RUN.series("world_ranks_reporting")),
            count,
        ),
        stat(
            "Missing or dead",
            "Ranks that never reported, or stopped without finishing. Their work is not guessed at.",
            f"sum by (run) {latest(absent, 'run, state')}",
            shown_as("none", 0, **levels((1, "red"))),
        ),
        lagging("Lags on data", "data_wait", "The rank that waits for data clearly longer than the others."),
        lagging("Lags on compiles", "compile", "The rank that compiles clearly longer than the others."),
        stat(
            "Attempt",
            "How often the job has been started.",
            latest(RUN.series("world_attempt")),
            shown_as("none", 0, **levels((2, "orange"))),
        ),
        stat(
            "Unmatched tare",
            "The most tare of any rank that could not be merged. It is not taken off the job's time.",
            latest(RUN.series("world_unmatched_tare_seconds")),
            shown_as("s", 1, **levels((1, "orange"))),
        ),
    ]
    return [(3, panel) for panel in panels]


def _culprits() -> list[tuple[int, Json]]:
    rank = shown_as("prefix:rank ", 0, **levels((0, "red")))
    slow = RUN.series("world_lagging_rank", 'cause="step"')
    failed = RUN.series("world_first_failed_rank")
    figures = [
        ("Holds the others up", "The rank that the others wait for, whatever the cause.", slow, rank),
        ("Its cost", "What that rank has cost the job.", RUN.series("world_lagging_seconds"), shown_as("s", 1)),
        ("Stalled", "The ranks whose loop stands still.", RUN.series("world_ranks_stalled"), shown_as("none", 0)),
        ("Failed first", "The rank that was first to end without finishing.", failed, rank),
    ]
    return [(6, stat(title, about, f"max by (run) ({series})", shown)) for title, about, series, shown in figures]


def _job() -> list[tuple[int, Json]]:
    rates = chart(
        "Net samples per second",
        "A rank that waits for another's compile books the wait as step time, so the sum of the ranks' own rates "
        "falls while the job's does not. The sum covers the ranks that are scraped.",
        {"job": RUN.world_rate("samples", "net"), "sum of ranks": RUN.summed_rate("samples", "net")},
        PER_SECOND,
        colours={"job": COLOURS["net"], "sum of ranks": "orange"},
        beneath="job",
    )
    states = chart(
        "Ranks by state",
        "How many ranks are reporting, finished, missing, dead or restarted.",
        {"{{state}}": f"max by (run, state) ({RUN.series('world_ranks')})"},
        shown_as("none", 0, min=0),
        stacked=True,
        colours={"reporting": "green", "finished": "blue", "missing": "orange", "dead": "red", "restarted": "purple"},
        empty=NO_WORLD,
    )
    return [(12, rates), (12, states)]


def _lost() -> list[tuple[int, Json]]:
    lost = f"max by (run, cause) ({rate(RUN.series('world_lost_seconds_total'))})"
    time = f"sum by (run) (max by (run, prefix, category) ({rate(RUN.series('world_time_seconds_total'))}))"
    share = chart(
        "Time lost to other ranks",
        "The share of its time that the mean rank waited for other ranks' tare.",
        {"{{cause}}": over(lost, time, "on (run) group_left ()")},
        SHARE,
        stacked=True,
        colours={cause: COLOURS[cause] for cause in ("compile", "checkpoint", "prepare", "nested")},
        empty=NO_WORLD,
    )
    causes = bars(
        "Lost by cause",
        "Seconds that the mean rank has waited for other ranks' tare. Nested is a phase such as an eval.",
        "{{cause}}",
        latest(RUN.series("world_lost_seconds_total"), "run, cause"),
        shown_as("s", 1),
        empty=NO_WORLD,
    )
    each = latest(RUN.series("world_rank_lost_seconds"), "run, lost_rank, cause")
    losers = bars(
        "Lost by rank",
        "Seconds spent waiting for other ranks' tare, by the 16 ranks that waited longest.",
        "rank {{lost_rank}}",
        f"topk(16, sum by (run, lost_rank) {each})",
        shown_as("s", 1),
        empty=NO_WORLD,
    )
    return [(12, share), (6, causes), (6, losers)]


def _own() -> list[tuple[int, Json]]:
    slowest = chart(
        "Own net samples per second",
        f"The {MOST_LINES} slowest of the scraped ranks, each by its own account.",
        {"rank {{rank}}": f"bottomk({MOST_LINES}, max by (run, rank) ({RUN.per_second('samples', 'net')}))"},
        PER_SECOND,
    )
    waiting = chart(
        "Own data wait",
        f"The share of net time spent fetching, for the {MOST_LINES} worst of the scraped ranks.",
        {"rank {{rank}}": f"topk({MOST_LINES}, max by (run, rank) ({RUN.data_wait_share()}))"},
        SHARE,
    )
    return [(12, slowest), (12, waiting)]


def _table() -> Json:
    def own(name: str, *matchers: str) -> str:
        return latest(RUN.series(name, *matchers), "run, rank")

    columns = [
        Column("Step", own("global_step"), shown_as("locale", 0)),
        Column("Net samples/s", own("samples_per_second", PREFIX, 'basis="net"'), shown_as("short")),
        Column("Compile", own("time_seconds_total", PREFIX, 'category="compile"'), shown_as("s", 1)),
        Column("Compiles", RUN.compiles("run, rank"), shown_as("none", 0)),
        Column("Checkpoint", own("time_seconds_total", PREFIX, 'category="checkpoint"'), shown_as("s", 1)),
        Column("Data wait", RUN.data_wait_share_to_date(), shown_as("percentunit", 1, **levels((0.25, "orange")))),
        Column("Last step age", RUN.series("last_step_age_seconds"), shown_as("s", 1)),
    ]
    description = "Each scraped rank's own account since its process started, the most compile time first."
    return table("Scraped ranks", description, "rank", {"custom.width": 80}, columns, sort_by="Compile")


def build() -> Json:
    return dashboard(
        "Ranks",
        "Which ranks of a job report, which one lags, and what they cost each other.",
        since="30m",
        refresh="10s",
        variables=[variable("run", "The run's name.", "steptare_finished"), PREFIX_CHOICE],
        annotations=[COMPILE_MARKS],
        rows=[(3, _headline()), (3, _culprits()), (8, _job()), (9, _lost()), (7, _own()), (8, [(24, _table())])],
    )
