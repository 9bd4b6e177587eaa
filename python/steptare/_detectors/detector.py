"""What detectors share: hooks are the process's, and report to every run that watches."""

import contextlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from typing import Literal

from steptare import _core
from steptare._hooks import faults

Quality = Literal["exact", "partial", "off"]


def is_installed(package: str) -> bool:
    return sys.modules.get(package) is not None or importlib.util.find_spec(package) is not None


class Detector:
    """Any thread may call it. It is exact until it says otherwise: what is not imported has compiled nothing."""

    def __init__(self, backend: str, package: str, *, is_shown: bool = True) -> None:
        self._is_shown = is_shown
        self.backend = backend
        self.sinks: dict[_core.CompileSink, None] = {}
        self._package = package
        self._quality: Quality = "exact"
        self._why = ""
        # Each is called as a span begins, and tells how a cache that it has filled differs from what is wanted.
        self.keepers: list[Callable[[str, list[_core.CompileSpan]], str]] = []
        self.cache_differs = ""
        self.begun = 0  # The number of spans so far.
        os.register_at_fork(after_in_child=self.sinks.clear)
        os.register_at_fork(after_in_child=self.keepers.clear)

    def installed(self) -> bool:
        return is_installed(self._package)

    def add(self, run: _core.Run) -> Callable[[], object]:
        """Returns what ends that, which may be called again."""
        sink = run._compiles()
        if not self.installed():
            sink.set_quality(self.backend, "off")
            _core.log("warning", f"watch has '{self.backend}', but {self._package} is not installed")
            return bool
        self.sinks[sink] = None
        if self._is_shown or self._quality != "exact":
            self._state(sink)
        return lambda: self.sinks.pop(sink, None)

    def degrade(self, quality: Quality, why: str) -> None:
        if self._quality not in (quality, "off"):
            self._quality, self._why = quality, why
            for sink in tuple(self.sinks):
                self._state(sink)

    def show(self) -> None:
        """For a compiler that few jobs use, which is listed from its first use."""
        for sink in tuple(self.sinks):
            self._state(sink)

    def begin(self, *, uses_cache: bool = True) -> list[_core.CompileSpan]:
        self.begun += 1
        spans = [sink.begin(self.backend) for sink in tuple(self.sinks)]
        if uses_cache:
            self.fill_cache(spans)
        return spans

    def fill_cache(self, spans: list[_core.CompileSpan]) -> None:
        for keeper in tuple(self.keepers):
            self.cache_differs = keeper(self.backend, spans)

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """Counts a fault of ours, which would otherwise fail the user's compile."""
        try:
            yield
        except Exception as error:
            faults.pass_on(error)
            for sink in tuple(self.sinks):
                sink.report_error(f"the detector {self.backend} failed: {error!r}")

    def _state(self, sink: _core.CompileSink) -> None:
        sink.set_quality(self.backend, self._quality)
        if self._quality != "exact":
            seen = "seen only in part" if self._quality == "partial" else "not seen, so their time counts as training"
            faults.warn(f"the compiles of {self.backend} are {seen}: {self._why}")
