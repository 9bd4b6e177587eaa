"""The C++ interface, through tests/toolkit/bench/scenarios.cc and the example."""

import json

SCENARIOS = "tests/toolkit/bench/scenarios"


def test_replicas_with_dense_and_sparse_gradients_stay_equal_on_different_data(program, tmp_path):
    done = program(SCENARIOS, "replicated", tmp_path)
    assert done.returncode == 0, done.stdout
    first, second = ((tmp_path / name).read_text().splitlines() for name in ("2.0", "2.1"))
    assert first == second and len(first) == 15
    assert all(before != after for before, after in zip(first[0].split(), first[-1].split(), strict=True))
    [case] = json.loads(done.stdout)["cases"]
    assert len(case["peak_memory"]) == 2
    assert len(list((tmp_path / "logs" / "eager-training-b8-w2").iterdir())) == 2


def test_a_sharding_cuts_the_module_before_it_moves_at_every_world_size(program, tmp_path):
    done = program(SCENARIOS, "columns", tmp_path)
    assert done.returncode == 0, done.stdout
    assert (tmp_path / "1.0").read_text().splitlines() == ["meta[4, 6]"] + ["cpu[4, 6]"] * 15
    assert (tmp_path / "2.1").read_text().splitlines() == ["meta[4, 6]"] + ["cpu[4, 3]"] * 15


def test_a_module_that_is_elsewhere_is_refused_with_the_reason(program):
    done = program(SCENARIOS, "elsewhere")
    assert done.returncode == 2
    assert "'weight' is on cuda:0" in done.stderr and "never holds two copies" in done.stderr


def test_cases_that_throw_or_crash_are_reported_and_the_rest_still_run(program):
    done = program(SCENARIOS, "failing")
    threw, crashed, ran = json.loads(done.stdout)["cases"]
    assert done.returncode == 1
    assert "cannot be multiplied" in threw["error"] and "signal 6" in crashed["error"]
    assert (ran["error"], ran["batch_size"], ran["timed_steps"]) == (None, 3, 10)


def test_the_example_measures_torchscript_compiles_on_one_rank_and_on_two(program):
    done = program("examples/bench/bench_module")
    assert done.returncode == 0, done.stdout
    steps, compiles = ([line.split() for line in block.splitlines()[1:]] for block in done.stdout.split("\n\n")[1:3])
    assert len(steps) == 4
    assert [row[0] for row in compiles] == ["torchscript-training-b64-w1", "torchscript-training-b64-w2"]
    assert all(float(row[1]) > 0 for row in compiles)
