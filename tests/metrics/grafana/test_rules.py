"""The recording rules and the alerts, under `promtool test rules`.

Series have one sample a minute, in promtool's notation: `5+2x3` is 5 7 9 11. Times are minutes.
"""

import json
import subprocess

import pytest
import yaml
from grafana_model import GRAFANA

RULE_FILES = [GRAFANA / "rules/recording.yml", GRAFANA / "rules/alerts.yml"]
ALERTS = {rule["alert"]: rule for rule in yaml.safe_load(RULE_FILES[1].read_text())["groups"][0]["rules"]}


def selector(name, labels):
    return name + "{" + ",".join(f'{key}="{value}"' for key, value in labels.items()) + "}"


def series(name, values, **labels):
    own = {} if name.startswith("world_") else {"rank": 0}
    labels = {"job": "steptare", "run": "r", **own, **labels}
    return {"series": selector(name if name.startswith("push_") else f"steptare_{name}", labels), "values": values}


def growing(name, *stretches, prefix="train", **labels):
    """A counter from 0; each stretch is (minutes, rise per second)."""
    values = [0]
    for minutes, per_second in stretches:
        values += [values[-1] + 60 * per_second * (minute + 1) for minute in range(minutes)]
    return series(name, " ".join(f"{value:.12g}" for value in values), prefix=prefix, **labels)


def promtool(tmp_path, inputs, **tests):
    unit_test = {
        "rule_files": [str(path) for path in RULE_FILES],
        "evaluation_interval": "30s",
        "group_eval_order": ["steptare-recording", "steptare-alerts"],
        "tests": [{"interval": "1m", "input_series": inputs, **tests}],
    }
    (tmp_path / "test.yml").write_text(json.dumps(unit_test))
    result = subprocess.run(["promtool", "test", "rules", tmp_path / "test.yml"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


RUNNING = series("finished", "0x99")
ENDED = series("finished", "0 1x99")
NO_STEP = series("last_step_age_seconds", "0+60x99")
STEPPING = growing("steps_total", (99, 1))
NET = growing("net_seconds_total", (99, 1))
WAITING = growing("time_seconds_total", (99, 0.5), category="data_wait")
HALVING = growing("samples_total", (40, 100), (59, 50))
BLIND = series("detector_info", "1x99", backend="jax", quality="off")
TRAIN = {"prefix": "train"}

# Alert, series, the last minute it is quiet, a minute it fires, and its labels and summary then.
FIRING = {
    "no step for ten minutes": (
        "SteptareStalled",
        [NO_STEP, RUNNING, series("compiling", "0x99")],
        (11, 12),
        {},
        "r has ended no step for 12m 0s, and is not compiling.",
    ),
    "a hang after a long compile": (
        "SteptareStalled",
        [NO_STEP, RUNNING, series("compiling", "1x30 0x60")],
        (35, 37),
        {},
        "r has ended no step for 37m 0s, and is not compiling.",
    ),
    "one rank hangs after the other has finished": (
        "SteptareStalled",
        [ENDED, series("last_step_age_seconds", "0x99"), series("last_step_age_seconds", "0+60x99", rank=1)],
        (11, 12),
        {},
        "r has ended no step for 12m 0s, and is not compiling.",
    ),
    "the watchdog finds a stall": (
        "SteptareHung",
        [RUNNING, series("stalled", "0x4 1x90"), series("compiling", "0x99")],
        (4, 5),
        {},
        "r has stalled. Its page and `steptare explain` say where.",
    ),
    "a rank that is not scraped stalls": (
        "SteptareHung",
        [series("world_ranks_stalled", "0x4 3x90"), series("world_finished", "0x99")],
        (4, 5),
        {},
        "r has stalled. Its page and `steptare explain` say where.",
    ),
    "a compile hangs": (
        "SteptareCompileHung",
        [RUNNING, series("stalled", "0x4 1x90"), series("compiling", "1x99")],
        (4, 5),
        {},
        "r is in a compile that does no work.",
    ),
    "a job raises": (
        "SteptareFailed",
        [series("outcome_info", "_x5 1x90", outcome="failed", cause="OSError")],
        (4, 5),
        {"outcome": "failed"},
        "r has ended without finishing: failed.",
    ),
    "a scraped job is killed": (
        "SteptareVanished",
        [series("finished", "0x4 stale")],
        (6, 7),
        {},
        "r is gone, and its end was never seen.",
    ),
    "memory leaks": (
        "SteptareMemoryRunningOut",
        [RUNNING, series("memory_bytes", "100-1x99", kind="available")],
        (69, 72),
        {},
        "r will run out of memory within an hour, if it goes on growing.",
    ),
    "half the time goes to the optimiser": (
        "SteptareCostlyFinding",
        [series("finding_seconds", "0+30x99", code="optimizer")],
        (43, 50),
        {"code": "optimizer"},
        "r loses 50% of its time to optimizer.",
    ),
    "a pushed job is killed": (
        "SteptarePushesStopped",
        [RUNNING, series("push_time_seconds", "0+60x5 300x90")],
        (16, 17),
        {},
        "r has not finished, and last pushed 12m 0s ago.",
    ),
    "a compile every minute": (
        "SteptareRecompileStorm",
        [STEPPING, series("compiles_total", "0+1x99", backend="jax", **TRAIN)],
        (19, 22),
        {},
        "r keeps recompiling: 10 compiles in ten minutes.",
    ),
    "the recompile limit": (
        "SteptareRecompileLimit",
        [RUNNING, series("recompile_limit_reached", "0x4 1x90")],
        (5, 6),
        {},
        "r reached the recompile limit, so new shapes run uncompiled.",
    ),
    "half the time is data wait": (
        "SteptareLoaderStarved",
        [NET, WAITING],
        (10, 11),
        TRAIN,
        "r waits for data in 50% of its train time.",
    ),
    "the device is idle too": (
        "SteptareLoaderStarved",
        [NET, WAITING, *(growing(f"device_{state}_seconds_total", (99, 0.5)) for state in ["idle", "busy"])],
        (10, 11),
        TRAIN,
        "r waits for data in 50% of its train time.",
    ),
    "samples per second halve": (
        "SteptareNetRateFell",
        [NET, HALVING, growing("tokens_total", (99, 0))],
        (51, 54),
        TRAIN,
        "r runs train at 50% of its usual net rate.",
    ),
    "tokens per second halve": (
        "SteptareNetRateFell",
        [NET, growing("samples_total", (99, 100)), growing("tokens_total", (40, 100), (59, 50))],
        (51, 54),
        TRAIN,
        "r runs train at 50% of its usual net rate.",
    ),
    "a detector is off": (
        "SteptareDetectorBlind",
        [RUNNING, BLIND],
        (4, 5),
        {"backend": "jax"},
        "r cannot see jax compiles, so they count as step time.",
    ),
    "one rank is missing and two are dead": (
        "SteptareRanksMissing",
        [
            series("world_finished", "0x99"),
            series("world_ranks", "1x99", state="missing"),
            series("world_ranks", "2x99", state="dead"),
            series("world_ranks", "5x99", state="reporting"),
        ],
        (4, 5),
        {},
        "r has no word from 3 of its ranks.",
    ),
}

# Alert, and series with which it never fires.
QUIET = {
    "steps go on": ("SteptareStalled", [RUNNING, series("last_step_age_seconds", "1x99")]),
    "a long compile, then a step": (
        "SteptareStalled",
        [RUNNING, series("last_step_age_seconds", "0+60x44 1x54"), series("compiling", "1x40 0x58")],
    ),
    "another rank compiles": ("SteptareStalled", [RUNNING, NO_STEP, series("compiling", "1x99", rank=1)]),
    "a rank that is not scraped compiles": (
        "SteptareStalled",
        [RUNNING, NO_STEP, series("world_ranks_compiling", "3x99")],
    ),
    "another rank evaluates alone": ("SteptareStalled", [NO_STEP, series("last_step_age_seconds", "1x99", rank=1)]),
    "after the end": ("SteptareStalled", [ENDED, NO_STEP]),
    "a stall that ended the job": ("SteptareHung", [ENDED, series("stalled", "0 1x98")]),
    "a hung compile has an alert of its own": (
        "SteptareHung",
        [RUNNING, series("stalled", "1x99"), series("compiling", "1x99")],
    ),
    "a compile at work": ("SteptareCompileHung", [RUNNING, series("stalled", "0x99"), series("compiling", "1x99")]),
    "a job finishes": ("SteptareFailed", [series("outcome_info", "1x99", outcome="finished")]),
    "its end was seen": ("SteptareVanished", [series("finished", "0x4 1 stale")]),
    "it goes on elsewhere": (
        "SteptareVanished",
        [series("finished", "0x4 stale"), series("finished", "_x6 0x99", instance="new")],
    ),
    "memory is level": ("SteptareMemoryRunningOut", [RUNNING, series("memory_bytes", "5x99", kind="available")]),
    "one long compile at the start": ("SteptareCostlyFinding", [series("finding_seconds", "0+60x10 600x88")]),
    "pushes go on": ("SteptarePushesStopped", [RUNNING, series("push_time_seconds", "0+60x99")]),
    "after the final push": ("SteptarePushesStopped", [ENDED, series("push_time_seconds", "0 60x98")]),
    "a warm-up of 40 compiles": ("SteptareRecompileStorm", [STEPPING, series("compiles_total", "0+10x4 40x95")]),
    "a first step that compiles for half an hour": (
        "SteptareRecompileStorm",
        [growing("steps_total", (30, 0), (69, 1)), series("compiles_total", "0+2x30 60x68")],
    ),
    "each of eight ranks compiles now and then": (
        "SteptareRecompileStorm",
        [STEPPING, *(series("compiles_total", "0+0.2x99", rank=rank) for rank in range(8))],
    ),
    "below the limit": ("SteptareRecompileLimit", [RUNNING, series("recompile_limit_reached", "0x99")]),
    "the limit in a finished run": ("SteptareRecompileLimit", [ENDED, series("recompile_limit_reached", "0 1x98")]),
    "a fifth of the time is data wait": (
        "SteptareLoaderStarved",
        [NET, growing("time_seconds_total", (99, 0.2), category="data_wait")],
    ),
    "the loader needs three minutes to start": (
        "SteptareLoaderStarved",
        [NET, growing("time_seconds_total", (3, 1), (96, 0), category="data_wait")],
    ),
    "the host waits while the device works": (
        "SteptareLoaderStarved",
        [
            NET,
            growing("time_seconds_total", (99, 0.6), category="data_wait"),
            growing("device_idle_seconds_total", (99, 0.1)),
            growing("device_busy_seconds_total", (99, 0.9)),
        ],
    ),
    "half the time goes to compiles, then all of it": (
        "SteptareNetRateFell",
        [
            growing("net_seconds_total", (40, 1), (30, 0.5), (29, 0)),
            growing("samples_total", (40, 100), (30, 50), (29, 0)),
        ],
    ),
    "samples grow twice as long": ("SteptareNetRateFell", [NET, HALVING, growing("tokens_total", (99, 1000))]),
    "a dip of three minutes": ("SteptareNetRateFell", [NET, growing("samples_total", (40, 100), (3, 10), (56, 100))]),
    "a restart": (
        "SteptareNetRateFell",
        [
            series("net_seconds_total", "0+60x50 0+60x48", **TRAIN),
            series("samples_total", "0+600x50 0+600x48", **TRAIN),
        ],
    ),
    "a rank slows while it waits for another's compiles": (
        "SteptareNetRateFell",
        [
            NET,
            HALVING,
            series("world_size", "2x99"),
            growing("world_net_seconds_total", (40, 1), (59, 0.5)),
            growing("world_samples_total", (40, 200), (59, 100)),
        ],
    ),
    "detectors that see": (
        "SteptareDetectorBlind",
        [RUNNING, *(series("detector_info", "1x99", backend=each, quality=each) for each in ["exact", "partial"])],
    ),
    "a blind detector in a finished run": ("SteptareDetectorBlind", [ENDED, BLIND]),
    "ranks take three minutes to join": (
        "SteptareRanksMissing",
        [series("world_ranks", "7x3 0x95", state="missing"), series("world_ranks", "1x99", state="restarted")],
    ),
    "a dead rank in a finished job": (
        "SteptareRanksMissing",
        [series("world_ranks", "1x99", state="dead"), series("world_finished", "0 1x98")],
    ),
}


@pytest.mark.parametrize("case", FIRING)
def test_an_alert_fires(tmp_path, case):
    alert, inputs, (quiet, firing), labels, summary = FIRING[case]
    expected = {
        "exp_labels": {"run": "r", **ALERTS[alert]["labels"], **labels},
        "exp_annotations": {"summary": summary},
    }
    checks = [
        {"alertname": alert, "eval_time": f"{quiet}m", "exp_alerts": []},
        {"alertname": alert, "eval_time": f"{firing}m", "exp_alerts": [expected]},
    ]
    promtool(tmp_path, inputs, alert_rule_test=checks)


@pytest.mark.parametrize("case", QUIET)
def test_an_alert_stays_quiet(tmp_path, case):
    alert, inputs = QUIET[case]
    ever_fired = f'count_over_time(ALERTS{{alertname="{alert}", alertstate="firing"}}[2h])'
    promtool(tmp_path, inputs, promql_expr_test=[{"expr": ever_fired, "eval_time": "98m", "exp_samples": []}])


def test_every_alert_is_made_to_fire_and_to_stay_quiet():
    assert {case[0] for case in FIRING.values()} == {case[0] for case in QUIET.values()} == ALERTS.keys()


def working(per_second, net, view="", **labels):
    """Ten minutes in which the share `net` is steps, at `per_second`, and the rest compiles."""
    counters = {"samples": per_second * net, "tokens": 10 * per_second * net, "net_seconds": net, "gross_seconds": 1}
    return [growing(f"{view}{name}_total", (10, rise), **labels) for name, rise in counters.items()] + [
        growing(f"{view}time_seconds_total", (10, share), category=category, **labels)
        for category, share in {"step": net, "compile": 1 - net}.items()
    ]


@pytest.mark.parametrize(
    ("inputs", "net", "gross", "compile_share"),
    [
        pytest.param(working(1000, 0.5), 1000, 500, 0.5, id="one rank"),
        pytest.param(working(1000, 1) + working(800, 1, rank=1), 1800, 1800, 0, id="ranks add up"),
        pytest.param(working(1000, 1) + working(1000, 1, job="push"), 1000, 1000, 0, id="one rank from two targets"),
        pytest.param(working(1000, 1) + working(800, 0, rank=1), 1000, 1000, 0.5, id="one rank only compiles"),
        pytest.param(
            working(320, 0.5) + working(160, 1, rank=1) + working(640, 0.5, "world_") + [series("world_size", "2x10")],
            640,
            320,
            0.5,
            id="the job's figure wins",
        ),
    ],
)
def test_the_recorded_figures_are_right(tmp_path, inputs, net, gross, compile_share):
    expected = {
        f'run_prefix:steptare_{work}_per_{basis}_second:rate5m{{prefix="train"}}': value * each
        for work, each in {"samples": 1, "tokens": 10}.items()
        for basis, value in {"net": net, "gross": gross}.items()
    } | {'run_category:steptare_time_share:ratio_rate5m{category="compile"}': compile_share}
    # promtool compares exactly, hence the rounding.
    checks = [
        {
            "expr": f"sum by (run) (round({name} * 1000))",
            "eval_time": "10m",
            "exp_samples": [{"labels": '{run="r"}', "value": value * 1000}],
        }
        for name, value in expected.items()
    ]
    promtool(tmp_path, inputs, promql_expr_test=checks)
