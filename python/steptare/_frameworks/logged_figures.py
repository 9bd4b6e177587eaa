"""The figures that go into a framework's own logs."""

from steptare import Run, Snapshot

KEY_LEAD = "steptare/"

# Frameworks print their logs, so the periodic ones stay short.
PERIODIC = (
    "samples_per_second",
    "steady_samples_per_second",
    "tokens_per_second",
    "jit_compilation_time",
    "data_wait_time",
    "mfu",
)
FINAL = (
    *PERIODIC,
    "gross_samples_per_second",
    "steady_tokens_per_second",
    "steps_per_second",
    "runtime",
    "gross_runtime",
    "checkpoint_time",
    "model_preparation_time",
    "compiles",
    "steps",
    "samples",
    "tokens",
    "padded_tokens",
)


def logged_figures(run: Run, prefix: str, since: Snapshot, names: tuple[str, ...]) -> dict[str, float]:
    summary = run.summary(since=since)
    keys = (f"{prefix}_{name}" for name in names)
    return {KEY_LEAD + key: summary[key] for key in keys if key in summary}
