"""Writes the dashboards' JSON: ./dev exec python metrics/grafana/generator [FOLDER]"""

import json
import sys
from pathlib import Path

import fleet
import ranks
import run

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[1] / "dashboards"
for name, build in {"run": run.build, "fleet": fleet.build, "ranks": ranks.build}.items():
    (folder / f"{name}.json").write_text(json.dumps(build(), indent=2) + "\n")
