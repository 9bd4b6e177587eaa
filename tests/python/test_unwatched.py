"""`exact` is a claim about the process. Each case has one of its own, since an import cannot be undone."""

import pytest


@pytest.mark.parametrize("package", ["tensorflow", "torch_xla", "triton"])
def test_a_compiler_that_is_loaded_and_not_watched_lowers_the_quality_and_is_named(script, tmp_path, package):
    (tmp_path / f"{package}.py").touch()
    done = script(
        f"""
        import steptare
        before, silent = steptare.Run(watch=["torch_compile"]), steptare.Run(watch=[])
        assert before.snapshot().detectors == {{"torch_compile": "exact"}}
        import {package}
        for run in (before, steptare.Run(watch=["torch_compile"])):
            assert run.snapshot().detectors == {{"torch_compile": "partial", "{package}": "off"}}
        assert silent.snapshot().detectors == {{}}
        print(before.summary())
        before.compiles.set_quality("{package}", "exact")
        assert set(before.snapshot().detectors.values()) == {{"exact"}}
        """
    )
    assert f"{package} (off)" in done.stdout and f"{package} is loaded and not watched" in done.stderr


def test_a_triton_without_the_known_functions_says_so(script, tmp_path):
    (tmp_path / "triton.py").touch()
    done = script("import steptare, triton; assert steptare.Run().snapshot().detectors['triton'] == 'off'")
    assert "has no compiler.compiler.compile" in done.stderr


def test_torchs_own_compilers_count_from_their_first_use(script):
    script(
        """
        import os, steptare, torch
        from torch.utils import cpp_extension
        clock = steptare.ManualClock()
        automatic, listed = steptare.Run(clock=clock), steptare.Run(clock=clock, watch=["torch_compile"])
        only_scripts = steptare.Run(clock=clock, watch=["torchscript"])
        torch.optim.SGD([torch.ones(1)])
        assert automatic.snapshot().detectors == listed.snapshot().detectors == {"torch_compile": "exact"}
        assert only_scripts.snapshot().detectors == {"torchscript": "exact"}

        torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
        assert only_scripts.snapshot().detectors == {"torchscript": "partial", "torch_compile": "off"}

        scripted = torch.jit.script(torch.nn.Linear(2, 2))
        scripted(torch.ones(2))
        assert automatic.snapshot().prefixes["none"].compiles["torchscript"] > 0

        # In place of the half minute that a C++ compiler takes for torch's headers.
        cpp_extension._write_ninja_file_and_build_library = lambda **options: clock.advance(30)
        cpp_extension._import_module_from_library = lambda *arguments: "built"
        assert cpp_extension.load_inline("kernels", "", build_directory=os.getcwd()) == "built"
        assert automatic.summary()["none_jit_compilation_time"] == 30
        watched = dict.fromkeys(["torch_compile", "torchscript", "cpp_extension"], "exact")
        assert automatic.snapshot().detectors == watched
        assert listed.snapshot().detectors == {"torch_compile": "partial", "torchscript": "off", "cpp_extension": "off"}
        """
    )
