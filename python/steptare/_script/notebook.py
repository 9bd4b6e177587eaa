"""`%%steptare`: measures a cell of IPython or Jupyter, and prints the table at its end.

The line is rewritten to one that starts a run, so the cell itself runs as any other does: with its own result,
traceback and line numbers.
"""

import argparse
import os
import shlex
import sys
from typing import Any, NoReturn

from steptare import _core
from steptare._run import Run
from steptare._script import in_program
from steptare._script.options import RANKS_PER_BATCH, add_options, choose, kept_folder


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


class _Cells:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._parser = _Parser(prog="%%steptare", add_help=False, allow_abbrev=False)
        add_options(self._parser)
        self._open: tuple[Run, _core.Command] | None = None
        self._ranks_before: str | None = None

    def steptare(self, line: str, cell: str | None = None) -> None:
        """Measures the training in this cell. It takes the options of `steptare run`, such as --name and --serve."""
        self.end(None)
        self._ranks_before = os.environ.get(RANKS_PER_BATCH, "")
        try:
            options, per_step, json = choose(self._parser, self._parser.parse_args(shlex.split(line)))
            folder = kept_folder(options.pop("log_dir", None))
            run = Run(**{"name": "notebook", **options}, log_dir=folder, infer=True)
        except ValueError as error:
            raise sys.modules["IPython.core.error"].UsageError(f"%%steptare: {error}") from None
        for kind, amount in per_step.items():
            run._set_per_step(kind, amount)
        if run.address is not None:
            print(f"steptare: the page is at http://{run.address}/")
        self._open = run, _core.make_command(os.fsencode(folder), bool(folder), "", json)
        if cell is not None:
            self._shell.run_cell(cell)

    def end(self, result: Any) -> None:
        if self._open is not None:
            (run, command), self._open = self._open, None
            run._end(getattr(result, "error_in_exec", None))
            command.add(run, b"", run._own_id())
            print(command.end(run.snapshot().rank == 0, True), end="")
        # The option holds for one cell, and not for what later cells start.
        before, self._ranks_before = self._ranks_before, None
        if before:
            os.environ[RANKS_PER_BATCH] = before
        elif before is not None:
            os.environ.pop(RANKS_PER_BATCH, None)


def _as_a_line(lines: list[str]) -> list[str]:
    if lines and lines[0].split()[:1] == ["%%steptare"]:
        return [lines[0].lstrip()[1:], *lines[1:]]
    return lines


def load(shell: Any) -> None:
    in_program.install()
    if _as_a_line not in shell.input_transformers_cleanup:
        cells = _Cells(shell)
        shell.register_magic_function(cells.steptare, "line_cell")
        shell.input_transformers_cleanup.append(_as_a_line)
        shell.events.register("post_run_cell", cells.end)
