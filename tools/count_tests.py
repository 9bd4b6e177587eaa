"""Prints what failed and `N passed, N failed` over the parts of a test run, and exits 1 if any failed.

Each argument is REPORT=STATUS: a JUnit file or Bazel's build events, and the exit status of the
program that wrote it. A part that failed without a failing test, as in a build error, counts as one.
A test counts once, by its worst result in any part. A skip fails unless tests/skips.txt has it.
"""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree

RESULTS = ("skipped", "passed", "failed")
LINES = (Path(__file__).parents[1] / "tests/skips.txt").read_text().splitlines()
SKIPS = [line.split(None, 1) for line in LINES if line and not line.startswith("#")]


def read_junit(path: Path, lead: str = "") -> Iterator[tuple[str, str]]:
    for case in ElementTree.parse(path).iter("testcase"):
        name = lead + f"{case.get('classname')}.{case.get('name')}".lstrip(".")
        if case.find("failure") is not None or case.find("error") is not None:
            yield name, "failed"
        elif (skip := case.find("skipped")) is not None:
            why = f"{skip.get('message')} {skip.text}"
            if not (listed := any(fnmatchcase(name, tests) and reason in why for tests, reason in SKIPS)):
                print(f"{name} was skipped for a reason that tests/skips.txt does not give for it: {why}")
            yield name, "skipped" if listed else "failed"
        else:
            yield name, "passed"


def read_bazel(path: Path) -> Iterator[tuple[str, str]]:
    for event in map(json.loads, path.read_text().splitlines()):
        if result := event.get("testResult"):
            label = event["id"]["testResult"]["label"]
            files = [each["uri"] for each in result.get("testActionOutput", []) if each["name"] == "test.xml"]
            cases = [case for uri in files for case in read_junit(Path(unquote(urlparse(uri).path)), label + ".")]
            yield from cases
            # A sanitizer can fail a program after all of its cases have passed.
            if result["status"] != "PASSED" and "failed" not in dict(cases).values():
                yield label, "failed"


def main(arguments: list[str]) -> int:
    worst: dict[str, str] = {}
    for argument in arguments:
        name, _, status = argument.rpartition("=")
        path = Path(name)
        cases = list((read_bazel if path.suffix == ".json" else read_junit)(path)) if path.exists() else []
        if status != "0" and "failed" not in dict(cases).values():
            cases.append((f"the part {path.stem}", "failed"))
        for test, result in cases:
            worst[test] = max(result, worst.get(test, result), key=RESULTS.index)
    for test, result in worst.items():
        if result == "failed":
            print(f"failed: {test}")
    total = Counter(worst.values())
    skipped = f", {total['skipped']} skipped" if total["skipped"] else ""
    print(f"{total['passed']} passed, {total['failed']} failed{skipped}")
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
