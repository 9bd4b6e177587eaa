"""The TorchScript detector, from Python."""

import steptare
import torch

SOURCE = "def f(x):\n  return (x * 2 + 1).relu()\n"


def train(run, function):
    for _ in run.loop("train", range(10)):
        function(torch.ones(4))
    return run.snapshot()


def test_torchscript_is_watched_only_on_request():
    with steptare.Run() as unasked:
        train(unasked, torch.jit.CompilationUnit(SOURCE).f)
    assert "torchscript" not in unasked.snapshot().detectors
    assert unasked.summary()["train_compiles"] == 0


def test_the_first_calls_compile_and_the_later_ones_do_not():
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
