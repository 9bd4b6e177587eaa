"""The TorchScript detector, from Python."""

import pytest
import steptare
import torch

SOURCE = "def f(x):\n  return (x * 2 + 1).relu()\n"


def train(run, function):
    for _ in run.loop("train", range(10)):
        function(torch.ones(4))
    return run.snapshot()


def test_it_is_not_watched_in_a_process_that_has_scripted_nothing(script):
    script("import steptare, torch; assert 'torchscript' not in steptare.Run().snapshot().detectors")


def test_the_first_calls_compile_and_the_later_ones_do_not(warnings_of_python_3_10):
    for _ in range(2):
        function = torch.jit.CompilationUnit(SOURCE).f
        with steptare.Run(watch=["torchscript"]) as run:
            first = train(run, function)
            train(run, function)
        assert (run.snapshot().detectors, run.snapshot().errors) == ({"torchscript": "exact"}, {})
        assert first.prefixes["train"].compiles["torchscript"] >= 1 and first.prefixes["train"].time["compile"] > 0
        assert run.summary(since=first)["train_compiles"] == 0


def test_torch_may_be_imported_after_the_run_began(script):
    script(
        f"""
        import steptare
        with steptare.Run(watch="torchscript") as run:
            import torch
            with run.phase("train"):
                torch.jit.CompilationUnit({SOURCE!r}).f(torch.ones(4))
        assert run.summary()["train_compiles"] >= 1 and run.summary()["none_compiles"] == 0
        """
    )


@pytest.mark.parametrize("made", ["torch.jit.script(layers)", "torch.jit.trace(layers, x)", "torch.jit.load(saved)"])
def test_a_model_that_was_scripted_before_the_run_is_watched(script, made):
    start = "import steptare, torch; saved, x, layers = 'model.pt', torch.ones(4), torch.nn.Linear(4, 4)"
    if "load" in made:
        script(f"{start}; torch.jit.script(layers).save(saved)")
    script(
        f"""
        {start}
        model = {made}
        with steptare.Run() as run:
            for _ in run.loop("train", range(5)):
                model(torch.ones(2, 4)).sum().backward()
        assert run.snapshot().detectors["torchscript"] == "exact" and run.summary()["train_compiles"] >= 1
        """
    )
