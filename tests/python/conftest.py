import os
import subprocess
import sys
import textwrap
import warnings

import pytest
import steptare
from steptare._detectors import unwatched

PYTHONS = [sys.executable, *filter(None, os.environ.get("OTHER_PYTHONS", "").split(":"))]


@pytest.fixture(autouse=True)
def nothing_scripted_yet(monkeypatch):
    """torch keeps what the earlier tests of this process have scripted."""
    monkeypatch.setattr(unwatched, "_look_for_scripted", lambda torch: None)


@pytest.fixture
def clock():
    return steptare.ManualClock()


@pytest.fixture
def run(clock):
    """A run on the manual clock, with no detector."""
    with steptare.Run("test", clock=clock, watch=[]) as run:
        yield run


@pytest.fixture
def warnings_of_python_3_10(monkeypatch):
    """Its `catch_warnings` takes no filter."""

    class Catch(warnings.catch_warnings):
        def __init__(self, *, record=False, module=None):
            super().__init__(record=record, module=module)

    monkeypatch.setattr(warnings, "catch_warnings", Catch)


@pytest.fixture(params=PYTHONS, ids=["own", *(f"other{i}" for i in range(1, len(PYTHONS)))])
def python(request):
    """This Python, and the others that `./dev test` installs. Those have no package but ours."""
    return request.param


@pytest.fixture
def script(tmp_path):
    """Runs source in a Python of its own, and returns the finished process."""

    def execute(source, *arguments, status=0, python=sys.executable, **variables):
        path = tmp_path / "script.py"
        path.write_text(textwrap.dedent(source))
        command = [python, str(path), *map(str, arguments)]
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=600, cwd=tmp_path, env=os.environ | variables
        )
        assert done.returncode == status, done.stderr
        return done

    return execute
