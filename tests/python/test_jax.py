"""The JAX detector, on real jits. JAX has an environment of its own, in which ./dev test runs this file."""

import pathlib
import runpy
import threading
import time

import pytest
import steptare

jax = pytest.importorskip("jax", reason="runs in JAX's own environment")
numpy = pytest.importorskip("numpy")


def ones(size):
    return numpy.ones((size, size), "float32")


def test_a_jit_and_its_change_of_shape_are_taken_off(tmp_path):
    @jax.jit
    def update(x):
        jax.numpy.tanh(x)  # From here on, tracing is known to be no look-up.
        start = time.perf_counter()
        gradient = jax.grad(lambda x: jax.numpy.tanh(x @ x).sum())(x)
        in_trace.append(time.perf_counter() - start)
        return gradient

    jax.device_put(0).block_until_ready()  # Starting the backend is no compile.
    stopwatch, booked, in_trace = [], [], []
    with steptare.Run(log_dir=tmp_path) as run:
        for size in run.loop("train", [8, 8, 8, 9, 9, 8]):
            before, start = run.snapshot(), time.perf_counter()
            update(ones(size)).block_until_ready()
            stopwatch.append(time.perf_counter() - start)
            booked.append(run.summary(since=before)["train_jit_compilation_time"])
    assert [seconds > 0 for seconds in booked] == [True, False, False, True, False, False]
    assert 0 < sum(in_trace) <= sum(booked) < sum(stopwatch)
    snapshot = run.snapshot()
    assert (snapshot.detectors, snapshot.errors, snapshot.late_compile) == ({"jax": "exact"}, {}, 0)
    assert (snapshot.prefixes["train"].steady_steps, snapshot.prefixes["train"].compiles["jax"]) == (4, 6)
    assert "jit(update) (XLA)" in next(tmp_path.rglob("*.jsonl")).read_text()


def test_tracing_shows_live_and_nested_jits_count_once(clock):
    inner, seen = jax.jit(lambda x: (clock.advance(2), x + 1)[1]), []

    @jax.jit
    def outer(x):
        clock.advance(100)
        x = jax.numpy.tanh(x)
        clock.advance(500)
        seen.append(run.snapshot().compiling)
        return inner(x)

    with steptare.Run(clock=clock) as run:
        for _ in run.loop("train", range(2)):
            outer(ones(2))
            clock.advance(1)
    assert (seen, run.summary()["train_jit_compilation_time"], run.summary()["train_runtime"]) == ([True], 602, 2)


def test_a_gradient_outside_a_jit_has_steady_steps(clock):
    gradient = jax.grad(jax.jit(lambda x: jax.numpy.tanh(x).sum()))
    with steptare.Run(clock=clock) as run:
        for _ in run.loop("train", range(6)):
            gradient(ones(3))
    assert run.snapshot().prefixes["train"].steady_steps == 5


def test_a_trace_that_fails_ends_its_span(clock):
    with steptare.Run(clock=clock) as run:
        with pytest.raises(ZeroDivisionError):
            jax.jit(lambda x: (clock.advance(3), 1 / 0))(1)
        clock.advance(50)
    assert run.summary()["none_jit_compilation_time"] == 3


def test_another_threads_jit_is_background(clock):
    with steptare.Run(clock=clock) as run, run.phase("train"):
        thread = threading.Thread(target=jax.jit(lambda x: (clock.advance(3), x + 1)[1]), args=(1,))
        thread.start()
        thread.join()
    assert (run.snapshot().background_compile, run.summary()["train_runtime"]) == (3, 3)


def test_clearing_jaxs_listeners_blinds_nothing(clock):
    with steptare.Run(clock=clock) as run:
        jax.monitoring.clear_event_listeners()
        jax.jit(lambda x: (clock.advance(3), x + 1)[1])(1)
        clock.advance(50)
    assert run.summary()["none_jit_compilation_time"] == 3


def test_a_stage_whose_start_was_not_signalled_is_booked_afterwards(clock):
    with steptare.Run(clock=clock) as run:
        for _ in run.loop("train", [0]):
            clock.advance(5)
            jax.monitoring.record_event_duration_secs("/jax/core/compile/backend_compile_duration", 4)
    assert (run.summary()["train_jit_compilation_time"], run.summary()["train_runtime"]) == (4, 1)


def test_an_array_is_a_value_and_a_tracer_is_dropped(run):
    for _ in run.loop("train", range(2)):
        run.add(samples=jax.numpy.ones(4).sum())
        run.record("loss", jax.numpy.array([0.5]))
    with run.phase("train"):
        jax.jit(lambda x: run.add(samples=x))(1)
    assert (run.summary()["train_samples"], run.snapshot().prefixes["train"].scalars) == (8, {"loss": 0.5})
    assert run.snapshot().errors == {"bad_work": 1}


def test_a_cache_hit_that_no_run_watched_is_not_given_to_the_next_compile(script, tmp_path):
    done = script(
        """
        import jax, steptare
        with steptare.Run():
            jax.jit(jax.numpy.tanh)(1.0)
        jax.clear_caches()
        jax.jit(jax.numpy.tanh)(1.0)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 1000)
        with steptare.Run() as run:
            jax.jit(jax.numpy.sin)(1.0)
        print(run.snapshot().compile_cache_hits)
        """,
        JAX_COMPILATION_CACHE_DIR=str(tmp_path / "cache"),
        JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
    )
    assert done.stdout == "0\n"


def test_jax_may_be_imported_after_the_run_began_and_its_cache_is_reported(script, tmp_path):
    script(
        """
        import steptare
        with steptare.Run(log_dir="log") as run:
            import jax
            for _ in run.loop("train", range(2)):
                jax.clear_caches()
                jax.jit(jax.numpy.tanh)(1.0)
        """,
        JAX_COMPILATION_CACHE_DIR=str(tmp_path / "cache"),
        JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
    )
    log = next((tmp_path / "log").rglob("*.jsonl")).read_text().replace(" ", "")
    assert 0 < log.index('"cache_hit":false') < log.index('"cache_hit":true')


def test_the_example_runs():
    run = runpy.run_path(pathlib.Path(__file__).parents[2] / "examples/python/jax_loop.py")["run"]
    assert run.summary()["train_samples"] == 500 and run.summary()["train_jit_compilation_time"] > 0


@pytest.mark.parametrize(
    ("batch", "rate", "words"),
    [
        ({"x": ones(3)}, 1, "batch['x'] changed its shape from (2, 2) to (3, 3)"),
        ({"x": ones(2).astype("int32")}, 1, "batch['x'] changed its type from float32 to int32"),
        ({"x": ones(2), "y": ones(2)}, 1, "batch['y'] is new"),
        ({"x": ones(2)}, 2, "the static argument rate changed from 1 to 2"),
        (None, 1, "the function was made anew"),
    ],
)
def test_the_argument_that_caused_a_new_trace_is_named(batch, rate, words):
    def make():
        def update(batch, rate):
            return jax.numpy.tanh(batch["x"]) * rate

        return jax.jit(update, static_argnums=1)

    kept = make()
    with steptare.Run() as run:
        for arguments in run.loop("train", [({"x": ones(2)}, 1), (batch or {"x": ones(2)}, rate)]):
            (kept if batch else make())(*arguments)
    (function,) = run.snapshot().compiled_functions
    assert (function.name, function.compiles, function.reason) == ("update", 2, words)
    assert function.stages.keys() == {"tracing", "lowering", "building kernels"}
    assert run.snapshot().prefixes["train"].recompiles == 3


def test_the_compile_cache_gives_a_new_host_jaxs_programs_and_names_other_flags(script, tmp_path):
    source = """
        import jax, numpy, steptare
        with steptare.Run(compile_cache="shared") as run:
            print(jax.jit(lambda x: (x @ x).sum())(numpy.ones((3, 3))).item().hex(), end=" ")
        now = run.snapshot()
        print(now.compile_cache_hits, now.compile_cache_misses, now.cache_miss_reason)
    """

    def on(host, **variables):
        (tmp_path / host).mkdir()
        return script(source, TMPDIR=str(tmp_path / host), **variables).stdout.strip().split(" ", 1)

    (result, cold), (again, warm) = on("first"), on("second")
    assert (cold, warm, again) == ("0 1", "1 0", result)
    assert on("third", XLA_FLAGS="--xla_cpu_enable_fast_math=false")[1] == "0 1 XLA flags changed"
