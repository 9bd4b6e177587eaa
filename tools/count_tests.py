"""Prints `N passed, N failed` over the parts of a test run, and exits 1 if any failed.

Each argument is REPORT=STATUS: a JUnit file or Bazel's build events, and the exit status of the
program that wrote it. A part that failed without a failing test, as in a build error, counts as one.
"""

import json
import sys
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree


def count_junit(path: Path) -> Counter[str]:
    counts: Counter[str] = Counter()
    for case in ElementTree.parse(path).iter("testcase"):
        if case.find("failure") is not None or case.find("error") is not None:
            counts["failed"] += 1
        elif case.find("skipped") is not None:
            counts["skipped"] += 1
        else:
            counts["passed"] += 1
    return counts


def count_bazel(path: Path) -> Counter[str]:
    counts: Counter[str] = Counter()
    for line in path.read_text().splitlines():
        result = json.loads(line).get("testResult")
        if result is None:
            continue
        program: Counter[str] = Counter()
        for output in result.get("testActionOutput", []):
            if output["name"] == "test.xml":
                program = count_junit(Path(unquote(urlparse(output["uri"]).path)))
        # A sanitizer can fail a program after all of its cases have passed.
        if result["status"] != "PASSED" and not program["failed"]:
            program["failed"] = 1
        counts += program
    return counts


def main(arguments: list[str]) -> int:
    total: Counter[str] = Counter()
    for argument in arguments:
        name, _, status = argument.rpartition("=")
        path = Path(name)
        counts: Counter[str] = Counter()
        if path.exists():
            counts = count_bazel(path) if path.suffix == ".json" else count_junit(path)
        if status != "0" and not counts["failed"]:
            counts["failed"] = 1
        total += counts
    skipped = f", {total['skipped']} skipped" if total["skipped"] else ""
    print(f"{total['passed']} passed, {total['failed']} failed{skipped}")
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
