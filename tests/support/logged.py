"""What a folder of run logs holds."""

import json
import subprocess


def steptare(*words):
    done = subprocess.run(["steptare", *map(str, words)], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout


def explained(folder):
    return json.loads(steptare("explain", folder, "--json"))


def summary(folder):
    return json.loads(steptare("report", folder, "--json"))


def records(folder):
    return [json.loads(line) for path in sorted(folder.glob("*.jsonl")) for line in path.read_text().splitlines()]


def stalls(folder):
    return [event for record in records(folder) for event in record.get("events", ()) if event["kind"] == "stall"]


def line_of(source, mark):
    return 1 + next(number for number, line in enumerate(source.splitlines()) if mark in line)
