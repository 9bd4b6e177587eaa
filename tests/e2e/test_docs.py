"""The manual agrees with the code, its examples are real, and its links lead somewhere."""

import os
import re
import subprocess
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def first_columns(*pages):
    rows = re.findall(r"^\| ([^|]+) \|", "".join((ROOT / "docs" / page).read_text() for page in pages), re.M)
    return {name for row in rows for name in re.findall(r"`(\w+)[`{]", row)}


def test_the_manual_lists_every_metric_and_kind_of_error():
    listed = subprocess.check_output([Path(os.environ["STEPTARE_BIN"]) / "tests/metrics/list_metrics"], text=True)
    kinds = dict(line.split() for line in listed.splitlines())
    documented = first_columns("metrics.md", "ranks.md", "resources.md")
    assert set(kinds) - documented == set()
    assert {name for name in documented if name.startswith("steptare_")} - set(kinds) == set()


def flatten(code):
    return "\n".join(line.strip() for line in code.splitlines() if line.strip())


@each_page
def test_each_example_is_an_excerpt_of_a_program_that_the_tests_run(page):
    programs = [
        flatten(path.read_text()) for path in (ROOT / "examples").rglob("*") if path.suffix in (".cc", ".h", ".py")
    ]
    for block in re.findall(r"^ *```(?:cpp|python)\n(.*?)^ *```", page.read_text(), re.M | re.S):
        assert any(flatten(block) in program for program in programs), textwrap.dedent(block)


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_each_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= set(re.findall(r"docs/[\w-]+\.md", PAGES[0].read_text()))
