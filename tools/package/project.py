"""The facts about the project that every package states. It runs on the user's Python too."""

import re
import tomllib
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
HERE = ROOT / "tools/package"


def version() -> str:
    header = ROOT / "base/include/steptare/version.h"
    found = re.search(r'kVersion = "(\d+\.\d+\.\d+)"', header.read_text(encoding="utf-8"))
    if not found:
        raise ValueError(f"{header} holds no kVersion of the form 1.2.3")
    return found[1]


def licenses() -> list[Path]:
    """Of other people's code in the binaries."""
    return sorted((HERE / "licenses").iterdir())


def _declared() -> Any:
    return tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]


def entry_points() -> str:
    return "[console_scripts]\n" + "".join(f"{name} = {call}\n" for name, call in _declared()["scripts"].items())


def metadata() -> str:
    """Python's core metadata, from pyproject.toml."""
    project = _declared()
    fields = [
        ("Metadata-Version", "2.2"),
        ("Name", project["name"]),
        ("Version", version()),
        ("Summary", project["description"]),
        ("Requires-Python", project["requires-python"]),
        *(("Classifier", classifier) for classifier in project["classifiers"]),
        *(("Requires-Dist", requirement) for requirement in project["dependencies"]),
        ("Description-Content-Type", "text/markdown"),
    ]
    readme = ROOT / "README.md"
    description = readme.read_text(encoding="utf-8") if readme.exists() else ""
    return "".join(f"{name}: {value}\n" for name, value in fields) + "\n" + description
