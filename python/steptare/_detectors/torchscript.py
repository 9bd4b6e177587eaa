"""The TorchScript detector: the C++ one, on the libtorch that torch has loaded."""

import warnings
from collections.abc import Callable
from typing import Any

from steptare import _core
from steptare._detectors.detector import Detector
from steptare._hooks import imports

detector = Detector("torchscript", "torch")


def watch(run: _core.Run) -> Callable[[], object]:
    sink = run._compiles()
    hooks: list[_core.TorchScriptHooks] = []
    stopped = False

    def install(torch: Any) -> None:
        def self_test() -> None:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                torch.jit.CompilationUnit("def probe(x):\n  return x + 1\n").probe(torch.ones(1, device="cpu"))

        if not stopped:
            hooks.append(_core.TorchScriptHooks(sink, self_test))
            if hooks[0].failure:
                sink.report_error(f"TorchScript's compiles cannot be seen, and count as training: {hooks[0].failure}")

    def stop() -> None:
        nonlocal stopped
        stopped = True
        hooks.clear()
        remove()

    remove = detector.add(run)
    imports.when_imported("torch", install)
    return stop
