"""The run of `steptare run`, and its report at the end."""

import contextlib
import json
import os
import sys
from typing import Any

from steptare._frameworks.run_holder import RunHolder
from steptare._hooks.interception import guarded
from steptare._script.plain_loop import PlainLoops


class ScriptRun(RunHolder):
    """Prints the table when it finishes, in whichever process is rank 0."""

    def __init__(self, options: dict[str, Any], json_path: str | None) -> None:
        super().__init__(None, options)
        self._json_path = json_path
        self.loops: PlainLoops | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ScriptRun, (self._options, self._json_path)

    def start(self) -> None:
        """Makes the run now, so that bad options are refused before the script starts, and watches plain loops."""
        self.run.snapshot()
        self.loops = PlainLoops(self)

    def leave_to_workers(self) -> None:
        """Lightning trains in processes of its own. They need the port, and their rank 0 reports."""
        if self.loops is not None:
            self.loops.stop()
        super().finish()
        self._run = None

    @guarded
    def finish(self) -> None:
        if self._run is None or self._process != os.getpid():
            return
        summary = self._run.finish()
        if self._run.snapshot().rank != 0:
            return
        if self._json_path:
            _write_json(self._json_path, dict(summary))
        notes = self.loops.notes() if self.loops is not None else []
        if not notes and not self.was_driven:
            notes = ["no training was seen: no Trainer, Lightning, DataLoader or torch optimiser ran in this process"]
        _print_last("\n".join([str(summary).rstrip("\n"), *(f"steptare: {note}" for note in notes), ""]))


@guarded
def _write_json(path: str, figures: dict[str, float]) -> None:
    with open(path, "w", encoding="utf-8") as file:
        json.dump(figures, file, indent=2)
        file.write("\n")


def _print_last(text: str) -> None:
    """After the script's own output, and to the descriptor: the script may have replaced or closed either stream."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
    with open(2, "w", encoding="utf-8", errors="backslashreplace", closefd=False) as standard_error:
        standard_error.write(text)
