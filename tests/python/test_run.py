"""The interface, on the manual clock."""

import contextlib
import copy
import decimal
import fractions
import gc
import inspect
import json
import math
import pickle
from collections.abc import Sized

import numpy
import pytest
import steptare


def slowly(clock, items, seconds):
    for item in items:
        clock.advance(seconds)
        yield item


def test_the_worked_example_gives_its_figures(run, clock):
    for step in run.loop("train", slowly(clock, [1, 2, 3, 4], 0.1)):
        clock.advance(0.4)
        run.add(samples=10)
        if step == 1:
            with run.compiling():
                clock.advance(6)
        if step == 2:
            for _ in run.loop("eval", [0]):
                clock.advance(1)
                run.add(samples=30)
                with run.compiling():
                    clock.advance(2)
        if step == 4:
            with run.time("checkpoint"):
                clock.advance(1)
    summary = run.finish()
    assert summary["train_gross_samples_per_second"] == 40 / 12
    assert summary["train_samples_per_second"] == summary["train_steady_samples_per_second"] == 20
    assert summary["train_jit_compilation_time"] == 6
    assert summary["train_data_wait_time"] == 0.4
    assert summary["train_checkpoint_time"] == 1
    assert (summary["eval_gross_samples_per_second"], summary["eval_samples_per_second"]) == (10, 30)
    assert summary["wall_time"] == 12


def test_the_summary_is_a_dict_with_whole_counts_that_prints_as_the_table(run, clock):
    for _ in run.loop("train", range(3)):
        clock.advance(1)
        run.add(samples=2, tokens=0.5)
    summary = run.summary()
    assert [type(summary[f"train_{key}"]) for key in ("steps", "samples", "compiles")] == [int] * 3
    assert [type(summary[f"train_{key}"]) for key in ("runtime", "samples_per_second", "tokens")] == [float] * 3
    assert json.loads(json.dumps(summary)) == summary == pickle.loads(pickle.dumps(summary))
    assert "net" in str(summary).lower() and "train" in str(summary) and "{" not in str(summary)


def test_a_summary_since_a_snapshot_covers_only_the_interval(run, clock):
    for seconds in (1, 4):
        start = run.snapshot()
        for _ in run.loop("train", range(2)):
            clock.advance(seconds)
            run.add(samples=8)
        assert run.summary(since=start)["train_samples_per_second"] == 8 / seconds
    assert run.summary()["train_samples_per_second"] == 3.2


def test_a_loop_keeps_the_length_and_attributes_and_opens_at_each_iter(run):
    loop = run.loop("train", range(2, 7), batches_per_step=2)
    assert (len(loop), loop.start) == (5, 2)
    assert "train_steps" not in run.summary()
    assert list(loop) == list(loop) == [2, 3, 4, 5, 6]
    assert run.summary()["train_steps"] == 6
    assert not isinstance(run.loop("train", iter([])), Sized)


def test_a_length_that_raises_is_no_obstacle(run):
    class Stream:
        def __len__(self):
            raise TypeError("no length")

        def __iter__(self):
            return iter("ab")

    assert [item for item in run.loop("train", Stream())] == ["a", "b"]


@pytest.mark.parametrize("error", [None, ValueError("boom"), KeyboardInterrupt()])
def test_leaving_a_for_closes_the_phase_at_once(run, clock, error):
    loop = run.loop("train", range(9))
    caught = None
    try:
        for index, _ in enumerate(loop):
            clock.advance(1)
            run.add(samples=1)
            if index == 2 and error is None:
                break
            if index == 2:
                raise error
    except BaseException as raised:
        caught = raised
        clock.advance(50)
    assert caught is error
    clock.advance(50)
    summary = run.finish()
    assert (summary["train_gross_runtime"], summary["train_steps"], summary["train_samples"]) == (3, 3, 3)
    assert run.snapshot().errors == {}


@pytest.mark.parametrize("where", ["iter", "next"])
def test_an_error_of_the_iterable_passes_through(run, clock, where):
    error = OSError("disk")

    class Broken:
        def __iter__(self):
            return self if where == "next" else next(self)

        def __next__(self):
            clock.advance(2)
            raise error

    with pytest.raises(OSError) as caught:
        for _ in run.loop("train", Broken()):
            pass
    clock.advance(50)
    assert caught.value is error
    assert run.summary()["train_data_wait_time"] == run.summary()["train_gross_runtime"] == 2


def test_an_iterator_goes_on_after_a_bad_batch(run):
    batches = iter(run.loop("train", map(int, ["1", "x", "3"])))
    assert next(batches) == 1
    with pytest.raises(ValueError):
        next(batches)
    assert list(batches) == [3]
    assert run.summary()["train_steps"] == 2


def test_an_iterator_left_open_is_closed_with_its_parent_and_counted(run, clock):
    with run.phase("train"):
        batches = iter(run.loop("eval", range(3)))
        next(batches)
        clock.advance(1)
    clock.advance(50)
    assert list(batches) == [1, 2]
    assert run.summary()["eval_gross_runtime"] == 1
    assert run.snapshot().errors == {"scope_order": 1}


def test_with_closes_a_loop_whose_iterator_is_held(run, clock):
    with run.loop("train", range(3)) as loop:
        batches = iter(loop)
        next(batches)
        clock.advance(1)
    clock.advance(50)
    assert run.summary()["train_gross_runtime"] == 1
    assert run.snapshot().errors == {}


def test_an_iterator_in_a_cycle_is_collected(run, clock):
    items = [0, 1]
    items.append(iter(run.loop("train", items)))
    clock.advance(1)
    del items
    gc.collect()
    clock.advance(50)
    assert run.summary()["train_gross_runtime"] == 1


def test_a_loop_can_be_driven_by_hand(run, clock):
    with run.open_loop("train", 2) as loop:
        loop.begin_fetching()
        for _ in range(4):
            clock.advance(1)
            loop.begin_body()
            clock.advance(3)
            loop.end_body()
    summary = run.summary()
    assert (summary["train_steps"], summary["train_data_wait_time"], summary["train_runtime"]) == (2, 4, 16)


def test_a_step_that_fails_with_no_work_keeps_its_time_and_is_not_counted(run, clock):
    with run.phase("train"):
        for fails in (False, True):
            with contextlib.suppress(KeyError), run.step():
                clock.advance(1)
                if fails:
                    raise KeyError
        step = run.step()
        clock.advance(1)
        step.abandon()
    assert (run.summary()["train_steps"], run.summary()["train_runtime"]) == (1, 3)


def test_a_scope_can_be_entered_again(run, clock):
    phase = run.phase("eval")
    for _ in range(2):
        with phase:
            clock.advance(1)
        clock.advance(50)
    assert run.summary()["eval_runtime"] == 2


def test_a_background_compile_is_not_subtracted(run, clock):
    with run.phase("train"), run.compiling("mine", background=True):
        clock.advance(2)
    assert (run.finish()["train_runtime"], run.snapshot().background_compile) == (2, 2)


def test_a_detector_of_ones_own_can_report_after_the_fact(run, clock):
    run.compiles.set_quality("xla", "partial")
    for _ in run.loop("train", [0]):
        clock.advance(5)
        run.compiles.report("xla", run.compiles.now() - 3, run.compiles.now(), function="f")
        run.compiles.report("xla", math.nan, math.inf)
    snapshot = run.snapshot()
    assert (snapshot.prefixes["train"].time["compile"], snapshot.prefixes["train"].compiles["xla"]) == (3, 1)
    assert (snapshot.detectors, snapshot.errors) == ({"xla": "partial"}, {"bad_span": 1})


def test_the_global_step_starts_at_first_step_and_can_be_set():
    with steptare.Run(first_step=10, total_steps=99, watch=[]) as run:
        list(run.loop("train", range(2)))
        assert (run.snapshot().global_step, run.snapshot().total_steps) == (12, 99)
        run.set_global_step(numpy.int64(50))
        run.set_total_steps(60)
        assert (run.snapshot().global_step, run.snapshot().total_steps) == (50, 60)


NUMBERS = [3, 3.0, numpy.int8(3), numpy.float32(3), numpy.float64(3), numpy.array(3), numpy.array([[3.0]])]


@pytest.mark.parametrize("three", [*NUMBERS, fractions.Fraction(3), decimal.Decimal(3)], ids=repr)
def test_work_and_scalars_take_any_real_number(run, three):
    for _ in run.loop("train", [0]):
        run.add(samples=three)
        run.add(tokens=three, padded_tokens=three, loss_tokens=three, flops=three, samples=None)
        run.record("loss", three)
    train = run.snapshot().prefixes["train"]
    assert (list(train.work.values()), train.scalars) == ([3] * 5, {"loss": 3})


def test_flops_may_pass_64_bits(run):
    with run.phase("train"):
        run.add(flops=2**70)
        run.add(samples=2**70)
    assert run.finish()["train_flops"] == run.summary()["train_samples"] == 2**70


BAD = [-1, -2, math.nan, math.inf, 10**400, "3", b"3", [3], 3j, numpy.ones(2), numpy.array("3"), object()]


@pytest.mark.parametrize("bad", BAD, ids=lambda value: type(value).__name__)
def test_bad_work_is_dropped_whole_counted_and_logged_once(run, bad, capfd):
    for _ in run.loop("train", [0]):
        run.add(samples=bad)
        run.add(samples=5, tokens=bad)
        run.add(samples=1)
    assert (run.summary()["train_samples"], run.snapshot().errors) == (1, {"bad_work": 2})
    assert capfd.readouterr().err.count("dropped") == 1


def test_a_bad_scalar_is_dropped_and_counted_but_nan_is_kept(run):
    with run.phase("train"):
        run.record("loss", "low")
        run.record("loss", None)
        run.record(7, 1)
        run.record(name="norm", value=math.inf)
    assert run.snapshot().prefixes["train"].scalars == {"norm": math.inf}
    assert run.snapshot().errors == {"bad_scalar": 2, "bad_name": 1}


def test_add_and_record_check_their_signatures_as_python_would(run):
    for call in (
        lambda: run.add(sample=1),
        lambda: run.add(1, samples=1),
        lambda: run.add(*range(6)),
        lambda: run.record("loss"),
        lambda: steptare.Run.add(object(), samples=1),
        lambda: steptare.Run.add(),
        lambda: steptare.Run.__new__(steptare.Run).add(samples=1),
    ):
        with pytest.raises(TypeError):
            call()
    with run.phase("train"):
        run.add(**{"".join(["sam", "ples"]): 2})
    assert run.finish()["train_samples"] == 2
    assert list(inspect.signature(run.add).parameters) == ["samples", "tokens", "padded_tokens", "loss_tokens", "flops"]


def test_any_text_is_a_name(run):
    with run.phase('a"\n\udc80'):
        run.record("\udcff", 1)
    assert r'prefix="a\"\n\\udc80"' in run.metrics_text()
    assert run.snapshot().errors == {}


def test_recording_after_the_end_is_ignored(run):
    summary = run.finish()
    for _ in run.loop("train", range(2)):
        run.add(samples=1)
    assert run.finish() == summary


def test_a_copy_is_the_same_run_and_a_pickle_is_inert(run):
    assert copy.deepcopy({"run": run})["run"] is run
    other = pickle.loads(pickle.dumps(run))
    with other, other.phase("train"), other.compiling():
        other.add(samples=1)
    assert "train_samples" not in other.summary() | run.summary()


@pytest.mark.parametrize(
    ("option", "value", "error"),
    [
        ("name", 3, TypeError),
        ("name", "", ValueError),
        ("serve", 1.5, TypeError),
        ("serve", True, TypeError),
        ("serve", "a:b:c", ValueError),
        ("serve", 70000, ValueError),
        ("progress", "yes", TypeError),
        ("clock", lambda: 0, TypeError),
        ("fence", "always", ValueError),
        ("fence", 3, TypeError),
        ("first_step", -1, ValueError),
        ("first_step", 1.0, TypeError),
        ("first_step", 2**80, ValueError),
        ("rank", -1, ValueError),
        ("rank", True, TypeError),
        ("world_size", 0, ValueError),
        ("merge_ranks", "no", TypeError),
        ("peak_flops_per_second", math.nan, ValueError),
        ("peak_flops_per_second", "1e12", TypeError),
    ],
)
def test_a_wrong_option_raises_and_names_itself(option, value, error):
    with pytest.raises(error, match="address|serve" if option == "serve" else option):
        steptare.Run(**{option: value})


def test_wrong_arguments_of_scopes_raise_where_they_are_given(run, clock):
    for error, match, call in [
        (TypeError, "iterable", lambda: run.loop("train", 5)),
        (TypeError, "prefix", lambda: run.loop([1], "train")),
        (ValueError, "batches_per_step", lambda: run.loop("train", [], 0)),
        (TypeError, "prefix", lambda: run.phase(None)),
        (ValueError, "data_wait", lambda: run.time("io")),
        (TypeError, "since", lambda: run.summary(since={})),
        (ValueError, "step", lambda: run.set_global_step(-1)),
        (ValueError, "-1", lambda: clock.advance(-1)),
        (ValueError, "loud", lambda: steptare.set_log_level("loud")),
    ]:
        with pytest.raises(error, match=match):
            call()
