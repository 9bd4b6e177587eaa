"""The torch.compile detector, on real compiles. It needs only torch and pytest, so that it can be run on any version.

A backend that moves the manual clock makes the booked time exact.
"""

import contextlib
import json
import threading
import time

import pytest
import steptare
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.testing import CompileCounter
from torch._functorch.aot_autograd import make_boxed_func

FORWARD, BACKWARD = 6, 2


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.fixture
def run(clock, tmp_path):
    with steptare.Run("test", clock=clock, log_dir=tmp_path, watch=["torch_compile"]) as run:
        yield run


@pytest.fixture
def backend(clock):
    def compiler(seconds):
        return lambda graph, inputs: (clock.advance(seconds), make_boxed_func(graph.forward))[1]

    return aot_autograd(fw_compiler=compiler(FORWARD), bw_compiler=compiler(BACKWARD))


def compile_records(folder):
    def walk(value):
        if isinstance(value, dict) and "function" in value:
            yield value
        elif isinstance(value, dict | list):
            for inner in value.values() if isinstance(value, dict) else value:
                yield from walk(inner)

    (log,) = folder.rglob("*.jsonl")
    return list(walk([json.loads(line) for line in log.read_text().splitlines()]))


def square(x):
    return (x * x).sum()


def train(run, clock, function, sizes, between=lambda step: None):
    for step, size in enumerate(run.loop("train", sizes)):
        between(step)
        function(torch.ones(size, requires_grad=True)).backward()
        clock.advance(1)
        run.add(samples=10)
    return run.summary()


def test_the_quality_is_exact_or_a_warning_says_why_not(capfd):
    with steptare.Run(watch="torch_compile") as run:
        quality = run.snapshot().detectors["torch_compile"]
    assert (quality != "exact") == ("no hook that we know" in capfd.readouterr().err)
    assert quality == "exact" or torch.__version__ < "2.10"


def test_forward_lazy_backward_and_recompiles_are_taken_off(run, clock, backend, tmp_path):
    summary = train(run, clock, torch.compile(square, backend=backend, dynamic=False), [4, 4, 5, 5])
    assert (summary["train_jit_compilation_time"], summary["train_compiles"]) == (2 * (FORWARD + BACKWARD), 4)
    assert (summary["train_samples_per_second"], summary["train_gross_samples_per_second"]) == (10, 2)
    assert (run.snapshot().prefixes["train"].steady_steps, run.snapshot().errors) == (2, {})
    run.finish()
    first, backward, again, _ = compile_records(tmp_path)
    assert first["function"].startswith("square (test_torch_compile.py:")
    assert (first.get("reason", ""), first["cache_hit"]) == ("", False)
    assert backward["function"] == f"backward of {first['function']}"
    assert again["reason"] == "x changed in dimension 0 from 4 to 5"
    assert (run.snapshot().prefixes["train"].recompiles, run.snapshot().prefixes["train"].recompile) == (2, 8)


def test_each_fragment_after_a_graph_break_is_seen(run, clock, backend):
    def broken(x):
        x = x.sin()
        torch._dynamo.graph_break()
        return x.cos().sum()

    summary = train(run, clock, torch.compile(broken, backend=backend), [4, 4])
    assert (summary["train_jit_compilation_time"], summary["train_runtime"]) == (2 * (FORWARD + BACKWARD), 2)


def test_a_recompile_for_evaluation_goes_to_its_prefix(run, clock, backend):
    compiled = torch.compile(square, backend=backend)
    train(run, clock, compiled, [4])
    with torch.no_grad():
        for _ in run.loop("eval", range(2)):
            compiled(torch.ones(4))
            clock.advance(1)
    assert (run.summary()["eval_jit_compilation_time"], run.summary()["eval_runtime"]) == (FORWARD, 2)


def test_a_reset_in_mid_loop_blinds_nothing(run, clock, backend):
    compiled = torch.compile(square, backend=backend)
    summary = train(run, clock, compiled, [4] * 4, lambda step: step == 2 and torch.compiler.reset())
    assert (summary["train_jit_compilation_time"], summary["train_runtime"]) == (2 * (FORWARD + BACKWARD), 4)


def test_each_run_that_watches_sees_a_compile_and_no_other_does(clock, backend):
    compiled = torch.compile(square, backend=backend)
    with steptare.Run(clock=clock) as earlier:
        pass
    with steptare.Run(clock=clock) as one, steptare.Run(clock=clock) as two, steptare.Run(clock=clock, watch=[]) as no:
        compiled(torch.ones(2))
    assert [run.summary()["none_jit_compilation_time"] for run in (earlier, one, two, no)] == [0, FORWARD, FORWARD, 0]
    assert no.snapshot().detectors == {}


def test_a_compile_shows_while_it_runs(run, clock):
    seen = []

    def backend(graph, inputs):
        clock.advance(600)
        seen.append(run.snapshot())
        return graph.forward

    train(run, clock, torch.compile(square, backend=backend), [2])
    assert (seen[0].compiling, seen[0].prefixes["train"].time["compile"]) == (True, 600)


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_compile_that_fails_or_is_interrupted_ends_its_span(run, clock, error):
    def backend(graph, inputs):
        clock.advance(3)
        raise error("stop")

    with pytest.raises(error):
        train(run, clock, torch.compile(square, backend=backend), [2])
    clock.advance(50)
    assert (run.snapshot().compiling, run.summary()["train_jit_compilation_time"]) == (False, 3)


def test_a_fault_of_the_detector_is_counted_and_the_compile_goes_on(run, clock, backend, monkeypatch):
    monkeypatch.setattr("steptare._detectors.torch_frames.describe", lambda *_: 1 / 0)
    summary = train(run, clock, torch.compile(square, backend=backend), [2])
    assert (summary["train_jit_compilation_time"], run.snapshot().errors) == (FORWARD + BACKWARD, {"detector": 1})


def test_another_threads_compile_is_background_until_the_loop_waits_for_it(run, clock):
    compiling = threading.Event()

    def slow(graph, inputs):
        clock.advance(5)
        compiling.set()
        deadline = time.monotonic() + 60
        while not run.snapshot().compiling or run.summary()["train_compiles"] == 0:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        clock.advance(3)
        return graph.forward

    ours = torch.compile(square, backend="eager")
    theirs = threading.Thread(target=torch.compile(lambda x: x + 1, backend=slow), args=(torch.ones(2),))
    for _ in run.loop("train", [0]):
        theirs.start()
        assert compiling.wait(60)
        ours(torch.ones(2))
    theirs.join()
    assert (run.snapshot().background_compile, run.summary()["train_jit_compilation_time"]) == (8, 3)


def test_reaching_the_recompile_limit_is_warned_of_and_exported(run, capfd):
    compiled = torch.compile(square, backend="eager", dynamic=False)
    with torch._dynamo.config.patch(recompile_limit=2):
        for size in (2, 3):
            compiled(torch.ones(size))
        assert not run.snapshot().recompile_limit_reached
        for size in (4, 5):
            compiled(torch.ones(size))
    assert 'steptare_recompile_limit_reached{run="test",rank="0"} 1' in run.metrics_text()
    (warning,) = [line for line in capfd.readouterr().err.splitlines() if "reached torch.compile's" in line]
    assert "square (" in warning and "from 3 to 4" in warning


def test_the_wrapping_call_is_prepare_once_and_is_put_back_afterwards(clock, monkeypatch):
    optimize, original = torch._dynamo.optimize, torch.compile
    monkeypatch.setattr(torch._dynamo, "optimize", lambda *a, **k: (clock.advance(3), optimize(*a, **k))[1])
    with steptare.Run(clock=clock) as run, run.phase("train"):
        torch.compile(square, backend="eager")
        torch.compile(backend="eager")(square)
        torch.nn.Linear(2, 2).compile(backend="eager")
        with run.time("prepare"):
            torch.compile(square, backend="eager")
        elsewhere = threading.Thread(target=torch.compile, args=(square,), kwargs={"backend": "eager"})
        elsewhere.start()
        elsewhere.join()
    assert (run.summary()["train_model_preparation_time"], run.summary()["train_runtime"]) == (12, 3)
    assert (run.snapshot().errors, torch.compile) == ({}, original)


def test_a_wrapping_call_in_every_step_is_part_of_the_step_and_fences_nothing(clock, monkeypatch):
    optimize, fences = torch._dynamo.optimize, []
    monkeypatch.setattr(torch._dynamo, "optimize", lambda *a, **k: (clock.advance(3), optimize(*a, **k))[1])
    with steptare.Run(clock=clock, fence=lambda: fences.append(clock.now())) as run:
        for _ in run.loop("train", range(10)):
            for _ in range(2):
                torch.compile(square, backend="eager")
    assert (run.summary()["train_model_preparation_time"], run.summary()["train_runtime"]) == (6, 54)
    assert fences == [0, 0, 3, 60, 60]


@pytest.mark.skipif(torch.__version__ < "2.10", reason="torch has no trigger for it")
def test_a_cuda_graphs_recording_is_a_compile_and_its_first_replay_is_not(run, clock):
    from torch._dynamo.callback import CallbackTrigger, callback_handler
    from torch._inductor.cudagraph_trees import dynamo_timed_cudagraph

    # As in CUDAGraphTreeManager.record_function.
    for _ in run.loop("train", [0]):
        with callback_handler.install_callbacks(CallbackTrigger.CUDAGRAPH_RECORDING, "0/0"):
            with dynamo_timed_cudagraph("CUDAGraphNode.record", None, None):
                clock.advance(6)
            clock.advance(1)
    assert (run.summary()["train_jit_compilation_time"], run.summary()["train_runtime"]) == (6, 1)


@pytest.mark.parametrize("fails", [False, True])
def test_the_capture_of_compiled_autograd_is_a_compile_and_its_backward_is_not(run, clock, monkeypatch, fails):
    from torch._dynamo import compiled_autograd

    def prune(self):
        clock.advance(6)
        assert not fails, "the capture failed"

    def backend(graph):
        return lambda *arguments: (clock.advance(1), graph(*arguments))[1]

    monkeypatch.setattr(compiled_autograd.AutogradCompilerInstance, "dce", prune)
    x = torch.ones(3, requires_grad=True)
    x.grad = torch.zeros(3)
    with pytest.raises(AssertionError, match="capture failed") if fails else contextlib.nullcontext():
        for _ in run.loop("train", range(3)):
            with compiled_autograd._enable(backend):
                square(x).backward()
    assert (run.summary()["train_jit_compilation_time"], run.summary()["train_runtime"]) == (6, 0 if fails else 3)
    assert (run.snapshot().compiling, run.snapshot().errors) == (False, {})
    assert fails or x.grad.tolist() == [6, 6, 6]


def test_accelerates_prepare_model_is_prepare(run, clock):
    accelerate = pytest.importorskip("accelerate")

    class Model(torch.nn.Linear):
        def to(self, *arguments):
            clock.advance(4)
            return self

    with run.phase("train"):
        accelerate.Accelerator(cpu=True).prepare(Model(2, 2))
    accelerate.state.AcceleratorState._reset_state(True)
    assert (run.summary()["train_model_preparation_time"], run.summary()["train_runtime"]) == (4, 0)


def frames_compiled():
    return torch._dynamo.utils.counters["frames"]["total"]


@pytest.mark.parametrize("fullgraph", [False, True])
def test_counting_inside_a_compiled_function_neither_splits_nor_recompiles_it(clock, fullgraph):
    counter = CompileCounter()

    @torch.compile(backend=counter, fullgraph=fullgraph, dynamic=True)
    def step(run, x, tokens):
        with run.step():
            loss = square(x)
            run.add(samples=len(x), tokens=tokens)
            run.add(loss_tokens=(x > 0).sum(), flops=7)
            run.record("loss", loss)
            return loss + 1

    for _ in range(2):
        with steptare.Run(clock=clock) as run, run.phase("train"):
            for size in (2, 3, 4):
                assert step(run, torch.ones(size), 10 * size) == size + 1
        totals = run.snapshot().prefixes["train"]
        assert totals.work == {"samples": 9, "tokens": 90, "padded_tokens": 0, "loss_tokens": 9, "flops": 21}
        assert (totals.steps, totals.scalars, run.snapshot().errors) == (3, {"loss": 4}, {})
    assert (counter.frame_count, run.summary()["train_compiles"]) == (1, 0)


def test_a_whole_training_step_with_graph_breaks_compiles_only_at_first(run):
    model = torch.nn.Linear(2, 1)

    @torch.compile(backend="aot_eager")
    def step(x):
        loss = model(x).sum()
        run.add(samples=len(x))
        loss.backward()
        run.record("loss", loss)
        for batch in run.loop("eval", [x, x]):
            run.add(samples=len(batch))
        with run.time("checkpoint"):
            return loss + 1

    compiles = []
    for _ in run.loop("train", range(4)):
        step(torch.ones(3, 2))
        compiles.append(frames_compiled())
    assert len(set(compiles)) == 1
    assert (run.summary()["train_samples"], run.summary()["eval_samples"], run.snapshot().errors) == (12, 24, {})


def test_a_scope_is_timed_where_the_graph_may_be_split(run, clock):
    advance = torch.compiler.disable(lambda: clock.advance(2))

    @torch.compile(backend="eager")
    def step(x):
        with run.time("checkpoint"):
            advance()
        with run.phase("eval"):
            advance()
        return x + 1

    for _ in run.loop("train", range(3)):
        step(torch.ones(2))
    assert (run.summary()["train_checkpoint_time"], run.summary()["eval_runtime"]) == (6, 6)


def test_a_scope_is_left_out_with_a_warning_where_it_may_not(run, capfd):
    counter = CompileCounter()

    @torch.compile(backend=counter, fullgraph=True)
    def step(x):
        with run.phase("eval"), run.time("other"), run.compiling():
            for _ in run.loop("inner", range(2)):
                x = x + 1
        return x

    assert [step(torch.zeros(1)).item() for _ in range(3)] == [2, 2, 2]
    assert counter.frame_count == 1 and "call is ignored" in capfd.readouterr().err


def test_torch_may_be_imported_after_the_run_began(script):
    script(
        """
        import sys, steptare
        clock = steptare.ManualClock()
        run = steptare.Run(clock=clock)
        assert "torch" not in sys.modules
        import torch
        assert type(torch.__loader__) is type(steptare.__loader__) and "torch._dynamo" not in sys.modules
        for _ in run.loop("train", range(2)):
            torch.compile(lambda x: x + 1, backend=lambda graph, _: (clock.advance(6), graph)[1])(torch.ones(2))
        assert run.summary()["train_jit_compilation_time"] >= 6 and run.summary()["train_runtime"] == 0
        assert run.snapshot().errors == {}
        """
    )


def test_a_torch_without_the_known_hooks_is_seen_through_its_callbacks_and_says_so(script):
    done = script(
        """
        import torch, steptare
        from steptare._detectors import torch_compile
        torch_compile._hook_metrics = lambda utils: False
        torch_compile._hook_wait_counter = lambda utils: utils.gone
        clock = steptare.ManualClock()
        compiled = torch.compile(lambda x: x + 1, backend=lambda graph, _: (clock.advance(6), graph)[1])
        compiled(torch.ones(2))
        with steptare.Run(clock=clock) as run:
            torch.compiler.reset()
            compiled(torch.ones(2))
        assert run.snapshot().detectors["torch_compile"] == "partial"
        assert run.summary()["none_jit_compilation_time"] == 6
        """
    )
    assert "seen only in part" in done.stderr


def test_inductor_is_taken_off_a_real_clock_and_its_cache_is_reported(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    a, stopwatch, in_inductor = torch.ones(4, 4), [], []

    def inductor(graph, inputs):
        start = time.perf_counter()
        compiled = torch._dynamo.lookup_backend("inductor")(graph, inputs)
        in_inductor.append(time.perf_counter() - start)
        return compiled

    # A matrix product is a call of a library, which spares the test a C++ compiler's half minute.
    with torch._inductor.config.patch({"compile_threads": 1, "cpp.vec_isa_ok": False}):
        compiled = torch.compile(lambda x: x @ x, backend=inductor)
        with steptare.Run(log_dir=tmp_path / "log") as run:
            for step in run.loop("train", range(4)):
                if step == 2:
                    torch.compiler.reset()
                start = time.perf_counter()
                compiled(a)
                stopwatch.append(time.perf_counter() - start)
    assert sum(in_inductor) <= run.summary()["train_jit_compilation_time"] <= stopwatch[0] + stopwatch[2]
    assert [record["cache_hit"] for record in compile_records(tmp_path / "log")] == [False, True]


class Tagged(torch.nn.Linear):
    def forward(self, x, scale=None):
        return super().forward(x) * (2 if self.tag == "never" else 1) * (1 if scale is None else len(scale))


@pytest.mark.parametrize(
    ("tag", "arguments", "words"),
    [
        ("b", {}, "self.tag changed from 'a' to 'b'"),
        ("a", {"x": torch.ones(2, 3, 2)}, "x changed its number of dimensions from 2 to 3"),
        ("a", {"x": torch.ones(3, 2, requires_grad=True)}, "x changed requires_grad from False to True"),
        ("a", {"scale": [1, 2]}, "scale changed its length from 1 to 2"),
        ("a", {"scale": (1,)}, "scale changed its type to tuple"),
    ],
)
def test_a_failed_guard_says_what_changed_from_what_to_what(run, backend, tag, arguments, words):
    model = torch.compile(net := Tagged(2, 2), backend=backend)
    for net.tag, given in (("a", {}), (tag, arguments)):
        model(**{"x": torch.ones(3, 2), "scale": [1]} | given)
    (function,) = run.snapshot().compiled_functions
    assert (function.name.partition(" ")[0], function.compiles, function.reason) == ("Tagged.forward", 2, words)


def test_a_sequential_has_its_own_name_and_its_time_by_stage(run, clock, backend):
    model = torch.compile(torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU()), backend=backend, dynamic=False)
    train(run, clock, lambda x: model(x).sum(), [(3, 2), (4, 2)])
    forward, backward = run.snapshot().compiled_functions
    assert forward.name.startswith("Sequential (test_torch_compile.py:")
    assert (forward.reason, forward.stages) == ("input 0 changed in dimension 0 from 3 to 4", {"lowering": 2 * FORWARD})
    assert (backward.name, backward.stages) == (f"backward of {forward.name}", {"lowering": 2 * BACKWARD})


def test_a_decorated_function_has_its_own_name(run, backend):
    def wrapper(*arguments):
        return decorated(*arguments) + 1

    decorated = square
    torch.compile(wrapper, backend=backend)(torch.ones(2))
    assert run.snapshot().compiled_functions[0].name.startswith("square (")


def test_graph_breaks_are_listed_once_with_their_line_and_reason(run):
    def helper(x):
        print(end="")
        return x + 1

    def broken(x):
        x = helper(x.sin())
        return x.cos() if x.sum() > 0 else x

    for size in (2, 3):
        torch.compile(broken, backend="eager")(torch.ones(size))
    line = helper.__code__.co_firstlineno
    printing, branching = run.snapshot().graph_breaks
    assert printing.where.endswith(f"test_torch_compile.py:{line + 1} in helper") and "print" in printing.reason
    assert branching.where.endswith(f":{line + 6} in broken") and "Data-dependent branching" in branching.reason
    assert run.summary()["graph_breaks"] == 2 and [each.code for each in run.findings()] == ["graph_breaks"]


def test_a_break_that_makes_torch_give_up_a_function_is_listed(run):
    def looping(x):
        for _ in range(2):
            x = x.sin()
            print(end="")
        return x

    torch.compile(looping, backend="eager")(torch.ones(2))
    (found,) = run.snapshot().graph_breaks
    assert f":{looping.__code__.co_firstlineno + 3} in looping" in found.where and "whole function" in found.reason


@pytest.mark.parametrize(("widths", "copies"), [([4] * 5, 5), ([3, 4, 5, 6, 7], 0)])
def test_only_equal_blocks_are_repeated_ones(run, backend, widths, copies):
    nn = torch.nn
    blocks = (nn.Sequential(nn.Linear(2, width), nn.GELU(), nn.Linear(width, 2)) for width in widths)
    torch.compile(nn.Sequential(*blocks), backend=backend)(torch.ones(2))
    assert run.snapshot().compiled_functions[0].copies == copies


def test_only_the_steps_that_run_eagerly_past_the_limit_are_counted(run, clock):
    limited = torch.compile(square, backend="eager", dynamic=False)
    other = torch.compile(lambda x: x + 1, backend="eager", dynamic=False)
    sizes = [2, 3, 4, 2, 5, 3, 3, 4]
    with torch._dynamo.config.patch(recompile_limit=2):
        for step, size in enumerate(run.loop("train", sizes)):
            limited(torch.ones(size))
            other(torch.ones(2 if step < 6 else 3))
            square(torch.ones(9))
            clock.advance(1 if size < 4 else 3)
    (finding,) = run.findings()
    if not hasattr(torch._C._dynamo.eval_frame, "set_guard_complete_hook"):
        assert (finding.code, finding.seconds, "train_eager_steps" in run.summary()) == ("recompile_limit", 0, False)
        return
    assert (finding.code, finding.seconds, run.summary()["train_eager_steps"]) == ("recompile_limit", 6, 3)
    run.finish()
    assert torch._C._dynamo.eval_frame.set_guard_complete_hook(None) is None


@pytest.mark.parametrize(
    ("work", "stance"), [(square, "default"), (torch.nn.Linear(3, 1), "default"), (square, "eager_on_recompile")]
)
def test_against_eager_switches_whole_training_steps_unless_the_stance_is_the_jobs(clock, work, stance):
    graphs, ran = [], []

    def backend(graph, inputs):
        graphs.append(clock.advance(10))
        return lambda *arguments: (ran.append(True), graph(*arguments))[1]

    with steptare.Run(clock=clock, against_eager=True) as run:
        model, evaluated, x = torch.compile(work, backend=backend), [], torch.ones(3)
        for step in run.loop("train", range(50)):
            ran.clear()
            with torch.compiler.set_stance(stance if step else "default"):
                model(x), model(x)
            clock.advance({2: 1, 0: 2}[len(ran)])
            for _ in run.loop("eval", [0]):
                ran.clear()
                model(x)
                evaluated += ran
    summary = run.summary()
    assert (len(graphs), len(evaluated), summary["train_steps"]) == (1, 50, 50)
    assert summary["train_steps_per_second"] == pytest.approx(1, rel=1e-12)
    assert summary.get("train_compile_speedup") == (2 if stance == "default" else None)
    assert summary.get("train_compile_break_even_steps") == (10 if stance == "default" else None)


def test_the_source_that_a_graph_gets_at_its_first_call_is_compile_time(run, clock, monkeypatch):
    python_code = torch.fx.Graph.python_code
    monkeypatch.setattr(torch.fx.Graph, "python_code", lambda *a, **k: (clock.advance(5), python_code(*a, **k))[1])
    summary = train(run, clock, torch.compile(square, backend="aot_eager"), [2, 2])
    assert (summary["train_runtime"], summary["train_compiles"]) == (2, 2)


@pytest.mark.parametrize(("steps", "warnings"), [(0, 0), (2, 1)])
def test_against_eager_says_so_where_a_run_trains_without_compiled_code(capfd, steps, warnings):
    with steptare.Run(against_eager=True) as run:
        list(run.loop("train", range(steps)))
    assert capfd.readouterr().err.count("nothing was compared") == warnings
