import json
import random
import statistics

import pytest


def write(logs, name, compile_seconds=1, body=0.4, fetch=0.1):
    script = logs.train().compile(compile_seconds)
    for _ in range(5):
        script.steps(10, body, fetch=fetch, samples=10).snapshot()
    return logs.write(script, name)


def compared(command, *arguments):
    return json.loads(command("compare", "--json", *arguments).stdout)


def test_runs_that_differ_only_in_compile_time_are_equal(logs, command):
    base, new = write(logs, "base"), write(logs, "new", compile_seconds=600)
    text = command("compare", base, new, "--fail-below", 1).stdout
    assert "net samples/s, new over base: 1.000 (95 % interval 1.000 to 1.000): equal\n" in text
    assert "+599.000 s" in text


def test_a_slower_run_fails_the_check_and_the_category_is_shown(logs, command):
    base, new = write(logs, "base"), write(logs, "new", fetch=0.225)
    done = command("compare", base, new, "--fail-below", 0.95, status=1)
    assert "0.800 (95 % interval 0.800 to 0.800): slower" in done.stdout
    assert "the ratio 0.8 is below 0.95" in done.stderr
    command("compare", base, new, "--fail-below", 0.8)
    result = compared(command, logs.folder, logs.folder, "--base-run", "new", "--run", "base")
    assert (result["ratio"], result["verdict"]) == (1.25, "faster")
    assert result["change_in_seconds"] == dict(
        step=0, data_wait=-6.25, compile=0, checkpoint=0, prepare=0, other=0, nested=0
    )


def test_the_interval_is_student_s_t_over_the_batches(logs, command):
    noise = random.Random(1)
    times = [round(noise.gauss(1, 0.1), 3) for _ in range(10)]
    script = logs.train()
    for seconds in times:
        script.steps(1, seconds, samples=10).snapshot()
    result = compared(command, write(logs, "base", body=0.9), logs.write(script, "new", span=(0, 10)))
    half_width = 2.262 * statistics.stdev(times) / statistics.mean(times) / 10**0.5
    assert result["ratio"] == pytest.approx(1 / statistics.mean(times))
    assert result["ratio_high"] / result["ratio"] == pytest.approx(2.718281828**half_width, rel=1e-4)
    assert result["verdict"] == "equal within the noise"


def test_short_runs_get_a_rough_interval_and_a_single_step_none(logs, command):
    short = logs.write(logs.train().steps(100, 0.3, samples=1), "short")
    result = compared(command, short, short)
    # Steps spread over 0.25 to 0.5 s deviate by 19.3 %; twice over 100 steps, with t = 1.972, that is 5.4 %.
    assert result["rough_interval"] and result["ratio_high"] == pytest.approx(1.0554, abs=1e-3)
    single = logs.write(logs.train().steps(1, 0.3, samples=1), "single")
    assert "There is no interval" in command("compare", short, single).stdout


def test_jobs_of_several_ranks_are_compared_as_wholes(logs, command, tmp_path):
    logs.two_ranks()
    alone = logs.write(logs.train().steps(100, 0.1, samples=32), folder=tmp_path / "alone")
    result = compared(command, alone, logs.folder)
    assert (result["base_rate"], result["new_rate"], result["ratio"]) == (320, 640, 2)


def test_runs_with_no_rate_in_common_are_bad_input(logs, command):
    base = write(logs, "base")
    other = logs.write(logs.script().open("predict").steps(2, 1, tokens=5), "other")
    assert "'other', has no rate for the prefix 'train'" in command.refusal("compare", base, other)
    assert "no rate of tokens" in command.refusal("compare", base, base, "--unit", "tokens")
    assert compared(command, other, other)["prefix"] == "predict"


def side(logs, folder, *bodies, fetch=0.1, **setup):
    for body in bodies:
        path = logs.write(logs.train().steps(10, body, fetch=fetch, samples=10), folder=folder)
        *records, last = logs.records(path)
        path.write_text("".join(json.dumps(each) + "\n" for each in [*records, last | {"setup": setup}]))
    return folder


def test_repeats_are_judged_by_the_spread_between_runs(logs, command, tmp_path):
    base = side(logs, tmp_path / "base", 0.8, 0.9, 1.0)
    result = compared(command, base, side(logs, tmp_path / "near", 0.85, 0.95, 1.05))
    assert result["base_rates"] == pytest.approx([10 / 0.9, 10, 10 / 1.1])
    assert result["verdict"] == "equal within the noise"
    # The logarithms deviate by 0.1004 a side, and t is 2.776 for four degrees of freedom.
    same = compared(command, base, base)
    assert same["ratio_high"] == pytest.approx(2.718281828 ** (2.776 * 0.1004 * (2 / 3) ** 0.5), rel=1e-3)
    far = side(logs, tmp_path / "far", 0.8, 0.9, 1.0, fetch=1.1)
    assert "slower\nThe largest change is in data_wait.\n" in command("compare", base, far).stdout
    assert compared(command, base, far)["change_in_seconds_per_unit"] == pytest.approx({"data_wait": 0.1, "step": 0})
    assert compared(command, base, far, "--latest")["new_rates"] == pytest.approx([10 / 2.1])


def test_runs_with_another_setup_are_no_repeats_and_the_difference_is_shown(logs, command, tmp_path):
    base = side(logs, tmp_path / "base", 0.9, 0.9, threads="2", torch="2.9")
    side(logs, tmp_path / "new", 0.1, threads="8", torch="2.9")
    new = side(logs, tmp_path / "new", 0.4, 0.4, threads="4", torch="2.9")
    assert compared(command, base, new)["new_rates"] == [20, 20]
    assert "the set-up differs\n  threads: 2 -> 4\n\n" in command("compare", base, new).stdout


def test_one_run_a_side_says_what_it_cannot_know(logs, command):
    new = logs.train()
    for body in (0.99, 1.01) * 5:
        new.steps(100, body, fetch=0.1, samples=10).snapshot()
    base = write(logs, "base", body=0.9)
    text = command("compare", base, logs.write(new, "new", span=(0, 1100))).stdout
    assert ": cannot tell\n" in text and "cannot know how much runs differ by chance" in text


def test_a_run_that_did_not_finish_is_named(logs, command):
    dead = logs.write(logs.train().steps(10, 0.5, samples=10).die(), "dead")
    assert "A new run did not finish: killed" in command("compare", write(logs, "base"), dead).stdout
