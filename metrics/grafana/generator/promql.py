"""The PromQL that the dashboards share.

The queries read the exported metrics, not the recording rules, so that a dashboard works on any Prometheus and on a
backfilled log. Four habits keep them true:
- A rate is work over its own timer, divided per series and only then summed over ranks.
- A divisor is filtered with `> 0`, so that a window with no time under it gives a gap.
- One rank may come from two targets (it moved, or is both pushed and scraped), so `max` comes before `sum`.
- A total is the counter itself. `increase` would miss what came before the first scrape, such as the first compile.
"""

from dataclasses import dataclass

PREFIX = 'prefix="$prefix"'
STALLED_AFTER_SECONDS = 600  # as in the alert SteptareStalled


def rate(series: str) -> str:
    return f"rate({series}[$__rate_interval])"


def over(top: str, bottom: str, matching: str = "") -> str:
    return " ".join(filter(None, [top, "/", matching, f"({bottom} > 0)"]))


def latest(series: str, by: str = "run") -> str:
    """The value now or, for a run that is gone, its last in the time range."""
    return f"(max by ({by}) ({series}) or max by ({by}) (last_over_time({series}[$__range])))"


@dataclass(frozen=True)
class Runs:
    """Queries over the runs that `matcher` selects. Each result has the label `run`."""

    matcher: str

    def series(self, name: str, *matchers: str) -> str:
        return f"steptare_{name}{{{', '.join([self.matcher, *matchers])}}}"

    def job(self, world: str, ranks: str) -> str:
        """The world view where the run has one. A gap in it stays a gap: the ranks' own figures would mislead there."""
        return f"{world}\nor ({ranks} unless on (run) {self.series('world_size')})"

    def job_to_date(self, world: str, ranks: str) -> str:
        return f"{world}\nor ({ranks} unless on (run) last_over_time({self.series('world_size')}[$__range]))"

    def per_second(self, work: str, basis: str, view: str = "") -> str:
        """One rate for each series. `view` is "world_", or empty for the ranks' own."""
        done = self.series(f"{view}{work}_total", PREFIX)
        result = over(rate(done), rate(self.series(f"{view}{basis}_seconds_total", PREFIX)))
        # Work that the job does not report is exported as zero.
        return result if work.endswith("samples") else f"{result} and {done} > 0"

    def summed_rate(self, work: str, basis: str) -> str:
        return f"sum by (run) (max by (run, rank) ({self.per_second(work, basis)}))"

    def world_rate(self, work: str, basis: str) -> str:
        return f"max by (run) ({self.per_second(work, basis, 'world_')})"

    def job_rate(self, work: str, basis: str) -> str:
        return self.job(self.world_rate(work, basis), self.summed_rate(work, basis))

    def rate_to_date(self, work: str, basis: str) -> str:
        matchers = PREFIX, f'basis="{basis}"'
        world = latest(self.series(f"world_{work}_per_second", *matchers))
        ranks = latest(self.series(f"{work}_per_second", *matchers), "run, rank")
        return self.job_to_date(f"{world} > 0", f"sum by (run) {ranks} > 0")

    def total(self, name: str, *matchers: str, by: str = "") -> str:
        """A counter of the prefix: the job's, or else the largest of any rank."""
        labels = f"run, {by}" if by else "run"
        return self.job_to_date(
            latest(self.series(f"world_{name}", PREFIX, *matchers), labels),
            latest(self.series(name, PREFIX, *matchers), labels),
        )

    def tare(self, *, as_share: bool = False) -> str:
        def of(view: str, by: str) -> str:
            gross = latest(self.series(f"{view}gross_seconds_total", PREFIX), by)
            net = latest(self.series(f"{view}net_seconds_total", PREFIX), by)
            return f"max by (run) ({f'1 - {over(net, gross)}' if as_share else f'{gross} - {net}'})"

        return self.job_to_date(of("world_", "run"), of("", "run, rank"))

    def compiles(self, by: str = "run") -> str:
        each = latest(self.series("compiles_total", PREFIX), "run, rank, backend")
        return f"max by ({by}) (sum by (run, rank) {each})"

    def time_share(self, label: str, *matchers: str) -> str:
        """Shares of the booked time, not of the window: a long step is booked in one piece and would pass 100%."""

        def of(view: str) -> str:
            part, whole = (
                f"max by (run, rank, prefix, category) ({rate(self.series(f'{view}time_seconds_total', *chosen))})"
                for chosen in (matchers, ())
            )
            return over(f"sum by (run, {label}) ({part})", f"sum by (run) ({whole})", "on (run) group_left ()")

        return self.job(of("world_"), of(""))

    def data_wait_share(self) -> str:
        """One share for each series."""
        wait = self.series("time_seconds_total", PREFIX, 'category="data_wait"')
        return over(rate(wait), rate(self.series("net_seconds_total", PREFIX)), "ignoring (category)")

    def data_wait_share_to_date(self) -> str:
        """One share for each rank."""
        wait = self.series("time_seconds_total", PREFIX, 'category="data_wait"')
        return over(latest(wait, "run, rank"), latest(self.series("net_seconds_total", PREFIX), "run, rank"))

    def device_idle_share(self) -> str:
        """One share for each series."""
        idle, busy = (rate(self.series(f"device_{state}_seconds_total", PREFIX)) for state in ("idle", "busy"))
        return over(idle, f"{idle} + {busy}")

    def ranks(self) -> str:
        seen = latest(self.series("finished"), "run, rank")
        return f"{latest(self.series('world_size'))}\nor count by (run) {seen}"

    def source(self) -> str:
        """A key of SOURCES."""
        seen = latest(self.series("finished"), "run, rank")
        return f"0 * {latest(self.series('world_size'))}\nor clamp_max(count by (run) {seen}, 2)"

    def last_step_age(self) -> str:
        """The youngest of the ranks: while one evaluates alone, the others wait."""
        return f"min by (run) ({self.series('last_step_age_seconds')} unless {self.series('finished')} == 1)"

    def outcome(self, name: str) -> str:
        """Has a value if the run ended so, and has not been started again."""
        ended = self.series("outcome_info", f'outcome="{name}"')
        return f"{ended} or (last_over_time({ended}[$__range]) unless on (run) {self.series('finished')})"

    def state(self) -> str:
        """A key of STATES."""
        finished = latest(self.series("finished"), "run, rank")
        ended = self.job_to_date(latest(self.series("world_finished")), f"min by (run) {finished}")
        return "\nor ".join(
            [
                *(f"{value} * group by (run) ({self.outcome(STATES[value][0])})" for value in (5, 6, 7, 8)),
                f"4 * group by (run) (({ended}) == 1)",
                f"2 * group by (run) ({self.series('stalled')} == 1 or {self.series('world_ranks_stalled')} > 0)",
                f"3 * group by (run) ({self.series('compiling')} == 1 or {self.series('world_ranks_compiling')} > 0)",
                f"2 * group by (run) ({self.last_step_age()} > {STALLED_AFTER_SECONDS})",
                f"group by (run) ({self.series('finished')})",
                f"0 * group by (run) {finished}",
            ]
        )

    def compile_marks(self) -> str:
        """Has a value where compile time moved. The gauge `compiling` would miss a compile between two scrapes."""

        def moved(name: str) -> str:
            time = self.series(name, 'category="compile"')
            return f"({time} > 0 unless {time} == last_over_time({time}[5m] offset $__interval))"

        return f"group by (run, prefix) ({moved('time_seconds_total')}\nor {moved('world_time_seconds_total')})"


# Value: (text, colour).
STATES = {
    0: ("gone", "text"),
    1: ("running", "green"),
    2: ("stalled", "red"),
    3: ("compiling", "orange"),
    4: ("finished", "blue"),
    5: ("failed", "red"),
    6: ("killed", "red"),
    7: ("terminated", "orange"),
    8: ("interrupted", "orange"),
}
SOURCES = {0: ("whole job", "text"), 1: ("one rank", "text"), 2: ("sum of ranks", "orange")}
