import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE))  # for grafana_model.py and known_runs.py


@pytest.fixture(scope="session")
def installed():
    """The folders of Grafana's schema and of docker-compose. The first use installs them."""
    lines = subprocess.run([HERE / "schema/install.sh"], stdout=subprocess.PIPE, text=True, check=True).stdout
    return dict(zip(["schema", "programs"], map(Path, lines.splitlines()), strict=True))
