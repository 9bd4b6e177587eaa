"""The package's modules import each other in one direction."""

import ast
import graphlib
from pathlib import Path

ROOT = Path(__file__).parents[2] / "python"


def imported_by(node):
    if isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING":
        return
    if isinstance(node, ast.ImportFrom):
        yield from ((node.module, each.name) for each in node.names)
    for child in ast.iter_child_nodes(node):
        yield from imported_by(child)


def test_there_is_no_circle_of_imports():
    files = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in [*ROOT.rglob("*.py"), *ROOT.rglob("*.pyi")]
    }
    graph = {
        name: {
            f"{module}.{each}" if f"{module}.{each}" in files else module
            for module, each in imported_by(ast.parse(path.read_text()))
            if module in files
        }
        for name, path in files.items()
    }
    assert "steptare._run" in graph["steptare"]
    graphlib.TopologicalSorter(graph).prepare()  # It raises at a circle.
