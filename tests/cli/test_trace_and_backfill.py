import json
import subprocess

import pytest
from servers import prometheus

START = 1_700_000_000


def test_the_trace_has_each_piece_of_tare_at_its_time(logs, command, tmp_path):
    command("trace", logs.write(logs.worked_example()), "-o", tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    slices = {(tracks[e["tid"]], e["name"], e["ts"] / 1e6, e["dur"] / 1e6) for e in events if e["ph"] == "X"}
    assert slices == {
        ("run", "digits", 0, 12),
        ("tare of train", "compile: jit", 0, 6),
        ("tare of train", "nested: eval", 7, 3),
        ("tare of eval", "compile: jit", 7, 2),
        ("tare of train", "checkpoint", 10.5, 1),
    }
    assert [e["args"]["value"] for e in events if e["name"] == "train net samples/s"] == [20, 20]
    assert [e["args"]["value"] for e in events if e["name"] == "train loss"] == [2.5, 0.5]


def test_the_trace_has_a_process_for_each_rank_and_attempt(logs, command):
    logs.write(logs.train().steps(1, 1).do("record", "loss", "nan"), 'a"b', span=(0, 1))
    for rank in (0, 1):
        logs.write(logs.train().do("resume", 1).compile(2), 'a"b', span=(50, 52), RANK=rank, WORLD_SIZE=2)
    events = json.loads(command("trace", logs.folder).stdout, parse_constant=pytest.fail)["traceEvents"]
    names = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    assert [(names[event["pid"]], event["ts"]) for event in events if event.get("cat") == "compile"] == [
        ('a"b, rank 0, attempt 2', 50e6),
        ('a"b, rank 1, attempt 2', 50e6),
    ]


def test_backfilled_runs_can_be_queried_in_a_real_prometheus(logs, command, tmp_path):
    odd = 'größe "1"\\\n{x}'
    logs.write(logs.worked_example().do("record", "norm", "inf"), odd, span=(0, 12))
    logs.write(logs.train().do("resume", 4).steps(1, 1, samples=5), odd, span=(100, 101))
    logs.two_ranks(span=(0, 70))
    # With a manual clock these two overlap in the calendar.
    logs.write(logs.train().steps(2, 500, samples=1), "overlap", span=(0, 1))
    logs.write(logs.train().do("resume", 2).snapshot().steps(1, 500, samples=1), "overlap", span=(2, 3))
    for run in (odd, "digits", "overlap"):
        command("backfill", logs.folder, "--run", run, "-o", tmp_path / "metrics.txt")
        promtool = [
            "promtool",
            "tsdb",
            "create-blocks-from",
            "openmetrics",
            tmp_path / "metrics.txt",
            tmp_path / run[:2],
        ]
        subprocess.run(promtool, check=True, capture_output=True)
    (tmp_path / "data").mkdir()
    for block in tmp_path.glob("??/*"):
        block.rename(tmp_path / "data" / block.name)

    with prometheus(tmp_path) as server:

        def at(seconds, expression):
            return [value for _, value in server.query(expression, time=START + seconds)]

        train = f'run={json.dumps(odd, ensure_ascii=False)}, prefix="train"'
        assert at(7, f"steptare_samples_total{{{train}}}") == [20]
        assert at(12, f"steptare_samples_total{{{train}}} / steptare_net_seconds_total") == [20]
        assert at(12, f'steptare_time_seconds_total{{{train}, category="compile"}}') == [6]
        assert at(12, f'steptare_step_duration_seconds_bucket{{{train}, le="0.5"}}') == [4]
        assert at(12, f"steptare_step_duration_seconds_sum{{{train}}} / steptare_step_duration_seconds_count") == [0.5]
        assert at(12, 'steptare_scalar{name="norm"}') == [float("inf")]
        assert at(101, f"steptare_samples_total{{{train}}}") == [5]
        assert at(70, 'steptare_samples_total{run="digits", prefix="train"}') == [3200, 3200]
        assert at(70, 'steptare_world_samples_total{prefix="train"} / steptare_world_net_seconds_total') == [640]
        assert at(3, 'max_over_time(steptare_samples_total{run="overlap", prefix="train"}[1h])') == [2]
        assert at(3, 'steptare_global_step{run="overlap"}') == [3]


def test_backfill_has_each_family_once_and_a_sample_for_each_interval(logs, command):
    script = logs.train()
    for _ in range(20):
        script.steps(3, 1).snapshot()
    lines = command("backfill", logs.write(script, span=(0, 60)), "--every", 15).stdout.splitlines()
    families = [line for line in lines if line.startswith("# TYPE")]
    assert len(set(families)) == len(families) and "# TYPE steptare_steps counter" in families
    assert [line.split()[1] for line in lines if line.startswith("steptare_global_step")] == [
        "3",
        "18",
        "33",
        "48",
        "60",
    ]
    assert lines[-1] == "# EOF"
