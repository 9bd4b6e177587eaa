"""Costs and the opening lines of a report, on the manual clock; and the service's sums of them."""

import gzip
import html
import json
import shutil
import urllib.error

import pytest
from servers import get, service, wait_for

HOUR = 3600


def an_hour(logs, steps=4):
    """Half of it is a compile, and each step has 250,000 tokens."""
    return logs.train().compile(HOUR / 2).steps(steps, HOUR / 2 / steps, tokens=250_000)


def costs(summary):
    return {key: value for key, value in summary.items() if "cost" in key or "device_hours" in key}


def test_a_report_opens_with_the_rate_the_outcome_and_the_top_finding_with_their_costs(logs, command):
    logs.write(an_hour(logs), STEPTARE_PRICE_PER_HOUR=2.5, SLURM_GPUS_ON_NODE=8)
    assert costs(command.summary(logs.folder)) == costs(logs.live)
    assert costs(logs.live) == {
        "device_hours": 8,
        "cost": 20,
        "train_device_hours_per_million_tokens": 8,
        "train_cost_per_million_tokens": 20,
    }
    lines = command("report", logs.folder).stdout.splitlines()
    assert lines[:4] == [
        "train ran at 555.6 tokens/s net. A stopwatch shows 277.8, because 50.0 % of its time went elsewhere: "
        "compile 30 min.",
        "outcome: finished, after 60 min; it cost 20.0 (8.00 device-hours), 20.0 for a million tokens of train",
        "top finding: compile cost 30 min, or 10.0 (4.00 device-hours); 2.00 times as fast without it",
        "",
    ]
    assert ["-", "compile", "1800.000", "s", "50.0", "%"] in [line.split() for line in lines]
    [finding] = json.loads(command("explain", logs.folder, "--json").stdout)["findings"]
    assert (finding["device_hours"], finding["cost"]) == (4, 10)


def test_the_cost_of_tokens_that_are_in_doubt_is_marked_on_the_page_as_in_the_text(logs, command):
    path = logs.write(an_hour(logs), STEPTARE_PRICE_PER_HOUR=2.5, SLURM_GPUS_ON_NODE=8)
    path.write_text(path.read_text().replace('"name":"train",', '"name":"train","doubts":{"tokens":"a guess"},'))
    assert ", ?20.0 for a million tokens of train" in command("report", path).stdout
    assert "so far; ?20.0 for a million tokens" in command("report", path, "--html", "-").stdout


def test_train_is_the_first_column_whichever_phase_came_first(logs, command):
    logs.write(logs.script().open("eval").steps(1, 1).do("close").open("train").steps(1, 1))
    assert ["train", "eval"] in [line.split() for line in command("report", logs.folder).stdout.splitlines()]


def test_ranks_on_one_host_hold_it_once_and_on_two_twice(logs, command):
    paths = [logs.write(an_hour(logs), RANK=rank, WORLD_SIZE=2) for rank in range(2)]
    assert costs(command.summary(logs.folder)) == {"device_hours": 1, "train_device_hours_per_million_tokens": 0.5}
    paths[1].write_text(paths[1].read_text().replace('"held":{"', '"held":{"other-'))
    assert command.summary(logs.folder)["device_hours"] == 2


def restarted(logs, **variables):
    """An hour on 8 devices at 2, then a day later an hour on 4 at 3, which repeats half of the steps."""
    first = {"STEPTARE_PRICE_PER_HOUR": 2, "SLURM_GPUS_ON_NODE": 8}
    second = {"STEPTARE_PRICE_PER_HOUR": 3, "SLURM_GPUS_ON_NODE": 4}
    return [
        logs.write(an_hour(logs).die(), span=(0, HOUR), **first, **variables),
        logs.write(
            logs.script().do("resume", 2).open("train").steps(4, HOUR / 4),
            span=(24 * HOUR, 25 * HOUR),
            **second,
            **variables,
        ),
    ]


def test_both_carry_over_restarts(logs, command):
    restarted(logs)
    summary = command.summary(logs.folder)
    assert (summary["attempts"], summary["device_hours"]) == (2, 12) and summary["cost"] == pytest.approx(28)


def test_without_a_path_and_any_kept_run_the_command_says_how_to_get_one(command, tmp_path):
    assert "`steptare run`" in command.refusal("explain", env={"XDG_STATE_HOME": str(tmp_path)})


def test_a_run_with_no_step_says_so_wherever_it_is_listed(logs, command):
    logs.write(logs.script().do("checkpoint", 1))
    assert command("report", logs.folder).stdout.startswith("No step was measured, so there is no rate.\n")
    said = command("explain", logs.folder).stdout
    assert said == "run digits: finished. It ended at global step 0. No step was measured.\n"
    assert "no steps" in command("top", "--once", logs.folder).stdout
    with service(logs.folder) as url:
        assert "no steps" in get(url) and "no steps" in command("top", "--once", url).stdout


def test_the_service_sums_hours_and_losses_by_user_and_name_over_the_chosen_days(logs):
    restarted(logs, LOGNAME="ada")  # From 22:13:20 on 2023-11-14.
    # 46 min 40 s of it lie before midnight.
    logs.write(an_hour(logs), name="<b>", span=(HOUR, 2 * HOUR), LOGNAME="bob")
    with service(logs.folder) as url:

        def sums(first, last):
            return json.loads(get(f"{url}/api/hours?from=2023-11-{first}&to=2023-11-{last}"))

        ada, bob = sums(14, 15)
        assert (ada["user"], ada["name"], ada["runs"], ada["device_hours"], ada["cost"]) == ("ada", "digits", 1, 12, 28)
        assert ada["lost"] == pytest.approx({"repeated_steps": 12 / 8, "compile": 12 * 7 / 8 / 4})
        assert (bob["device_hours"], bob["cost"], bob["lost"]) == (1, None, {"compile": 0.5})
        assert [each["device_hours"] for each in sums(14, 14)] == pytest.approx([8, 2800 / HOUR])
        assert sums(16, 30) == json.loads(get(f"{url}/api/hours?days=7")) == []
        page = get(f"{url}/?view=hours&from=2023-11-14")
        assert "at least 28.0" in page
        assert "<td><b>" not in page and "<b>" in html.unescape(page) and "?view=hours" in get(url)
        for query in ("from=2023-02-30", "days=0", "from=2023-11-15&to=2023-11-14"):
            with pytest.raises(urllib.error.HTTPError, match="400"):
                get(f"{url}/api/hours?{query}")


def test_an_old_run_is_taken_up_again_when_a_log_that_concerns_it_comes_or_goes(logs, command, tmp_path):
    first, second = restarted(logs, STEPTARE_RUN_ID="kept")
    ranks = logs.two_ranks(name="ranks", span=(0, 70))
    aside = [shutil.move(path, tmp_path) for path in (second, ranks[1])]
    with service(logs.folder) as url:

        def is_as_reported():
            runs = json.loads(get(f"{url}/api/runs"))
            found = {run["name"]: run["summary"] for run in runs}
            return len(runs) == 2 and found == {name: command.summary(logs.folder, "--run", name) for name in found}

        assert is_as_reported() and "Wall time" in get(f"{url}/?run=kept")
        for path in aside:
            shutil.move(path, logs.folder)
        wait_for(is_as_reported)
        first.with_suffix(".jsonl.gz").write_bytes(gzip.compress(first.read_bytes()))
        second.unlink()
        wait_for(is_as_reported)
        assert "attempts" not in command.summary(logs.folder, "--run", "kept")
