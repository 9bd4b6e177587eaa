import json
import os
import subprocess
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


@pytest.fixture
def bench(capfd, monkeypatch):
    """Runs the command briefly in the checkout; gives the exit status, the cases by name and standard error."""
    from steptare.bench import main

    monkeypatch.chdir(ROOT)

    def run(*arguments):
        quick = ["--json", "--steps=10", "--seconds=0", "--threads=1", "--device=cpu", "--timeout=600"]
        status = main([*quick, *map(str, arguments)])
        out, err = capfd.readouterr()
        return status, {case["name"]: case for case in json.loads(out)["cases"]} if out else {}, err

    return run


@pytest.fixture
def factory(tmp_path):
    """Writes a file that defines `make`, and gives the argument that names it."""

    def write(source):
        path = tmp_path / "model.py"
        path.write_text("import os, time, torch\nfrom torch import nn\n" + textwrap.dedent(source))
        return f"{path}:make"

    return write


@pytest.fixture
def program():
    """Runs a built program."""

    def run(path, *arguments):
        command = [Path(os.environ["STEPTARE_BIN"], path), *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=600)

    return run
