import json
import os
import re
import sys

import pytest


@pytest.fixture
def log(logs):
    return logs.write(logs.worked_example(), "größe")


def rewritten(data, change):
    return b"".join(json.dumps(change(json.loads(line))).encode() + b"\n" for line in data.splitlines())


SAME = {
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "crlf twice": lambda data: data.replace(b"\n", b"\r\r\n"),
    "cr": lambda data: data.replace(b"\n", b"\r"),
    "byte-order mark": lambda data: b"\xef\xbb\xbf" + data,
    "blank lines": lambda data: b"\n \n" + data.replace(b"\n", b"\n\t\r\n\n"),
    "indented": lambda data: b"  " + data.replace(b"\n", b" \n  "),
    "no last line end": lambda data: data.rstrip(),
    "ctrl-z": lambda data: data + b"\x1a",
    "keys sorted, spaced and escaped": lambda data: rewritten(data, lambda record: dict(sorted(record.items()))),
    "integers as doubles": lambda data: re.sub(rb"(_ns\":\d+)", rb"\1.0", data),
    "unknown keys": lambda data: rewritten(data, lambda record: {"new": {"a": [1]}} | record),
}


@pytest.mark.parametrize("change", SAME.values(), ids=SAME)
def test_a_log_from_an_editor_or_a_later_release_reads_the_same(logs, log, command, change):
    before = command("report", log).stdout
    log.write_bytes(change(log.read_bytes()))
    done = command("report", log)
    assert (done.stdout, done.stderr) == (before, "")
    assert command.summary(log) == logs.live


@pytest.mark.parametrize("ending", [b"", b"\n", b"\r\n\r\n", b"\0" * 4096], ids=["cut", "lf", "crlf", "zeros"])
def test_a_torn_last_line_is_skipped_with_a_warning(log, command, ending):
    data = log.read_bytes()
    log.write_bytes(data[:-30] + ending)
    done = command("report", log, "--json")
    assert f"{log}:{len(data.splitlines())}: skipped the last line" in done.stderr
    assert json.loads(done.stdout)["train_steps"] == 2


def test_a_log_cut_at_any_byte_of_a_line_is_read_up_to_that_line(logs, command):
    log = logs.write(logs.train().steps(2, 1).snapshot().compile(1, reason='}"}\\{é').die())
    header, snapshot, tare, _ = log.read_bytes().splitlines(keepends=True)
    for length in range(tare.index(b'"reason"'), len(tare) - 1):
        log.write_bytes(header + snapshot + tare[:length])
        assert f"{log}:3: skipped the last line" in command("report", log).stderr


def test_records_of_a_later_release_are_skipped_with_one_warning(logs, log, command):
    log.write_bytes(log.read_bytes().replace(b"\n", b'\n{"type":"new"}\n'))
    done = command("report", log, "--json")
    assert json.loads(done.stdout) == logs.live
    [warning] = done.stderr.splitlines()
    assert f'{log}:2: skipped a record of type "new"' in warning


def test_a_deleted_piece_of_tare_is_noticed(log, command):
    lines = log.read_bytes().splitlines(keepends=True)
    log.write_bytes(b"".join(lines[:2] + lines[3:]))
    assert f"{log}:8: 6 s of the tare in the totals has no record" in command("report", log).stderr


def with_line_3(text):
    return lambda data: b"\n".join([*data.split(b"\n")[:2], text, *data.split(b"\n")[2:]])


REFUSED = {
    "damage": (with_line_3(b'{"type":"sna'), 3, "not valid JSON"),
    "damage after blank lines": (lambda data: b"\r\n\r\n" + with_line_3(b"oops")(data), 5, "not valid JSON"),
    "no object": (with_line_3(b"[1]"), 3, "not a JSON object"),
    "missing key": (with_line_3(b'{"type":"tare"}'), 3, 'no "prefix"'),
    "wrong type": (lambda data: data.replace(b'"step":1,', b'"step":"1",', 1), 3, '"step" is "1", but must be a whole'),
    "negative": (lambda data: data.replace(b'"duration_ns":6', b'"duration_ns":-6'), 3, '"duration_ns" is -6'),
    "changed digit": (lambda data: data.replace(b'"compile":6', b'"compile":5'), 4, "do not add up"),
    "text after the end": (lambda data: data + b"done\n", 10, "not valid JSON"),
    "whole but bad last line": (lambda data: data.rstrip() + b",", 9, "not valid JSON"),
    "comment": (lambda data: b"# my run\n" + data, 1, "it begins with '# my run'"),
    "newer": (lambda data: data.replace(b'"version":1', b'"version":2'), 1, "format version 2"),
    "empty": (lambda data: b"", 1, "the file is empty"),
    "csv": (lambda data: b"step,loss\n1,2\n", 1, "not a Steptare run log"),
    "other json": (lambda data: b'{"loss": 1}\n', 1, "not a Steptare run log"),
    "no header": (lambda data: data.split(b"\n", 1)[1], 1, "not a log's header"),
    "utf-16": (lambda data: data.decode().encode("utf-16"), 1, "save it as UTF-8"),
    "latin-1": (lambda data: data.decode().encode("latin-1"), 1, "save it as UTF-8"),
    "pretty": (lambda data: json.dumps(json.loads(data.split(b"\n")[0]), indent=2).encode(), 1, "on one line"),
    "long": (with_line_3(b'{"type":"' + b"x" * 2**22 + b'"}'), 3, "limit of 4 MiB"),
    "long and last": (lambda data: data + b"x" * 2**23, 10, "limit of 4 MiB"),
    "nested": (with_line_3(b'{"type":"new","a":' + b"[" * 16 + b"1" + b"]" * 16 + b"}"), 3, "limit of 16 levels"),
}


@pytest.mark.parametrize(("change", "line", "cause"), REFUSED.values(), ids=REFUSED)
def test_other_damage_is_refused_with_file_line_and_cause(log, command, change, line, cause):
    log.write_bytes(change(log.read_bytes()))
    message = command.refusal("report", log)
    assert f"{log}:{line}: " in message and cause in message


def test_a_line_at_the_limits_is_read(logs, log, command):
    line = b'{"type":"new","a":' + b"[" * 15 + b"1" + b"]" * 15 + b',"b":"'
    log.write_bytes(with_line_3(line.ljust(2**22 - 2, b"x") + b'"}')(log.read_bytes()))
    assert command.summary(log) == logs.live


def test_a_folder_may_hold_other_files_but_not_a_log_without_its_header(logs, log, command):
    (logs.folder / "metrics.jsonl").write_text('{"loss": 1}\n')
    (logs.folder / "empty.jsonl").touch()
    (logs.folder / "notes.txt").write_text("hello")
    done = command("report", logs.folder, "--json")
    assert json.loads(done.stdout) == logs.live
    assert "metrics.jsonl" in done.stderr and "empty.jsonl" in done.stderr
    log.write_bytes(log.read_bytes().split(b"\n", 1)[1])
    assert f"{log}:1: not a Steptare run log" in command.refusal("report", logs.folder)


def test_paths_that_hold_no_log_are_named(command, tmp_path):
    assert "absent: No such file" in command.refusal("report", tmp_path / "absent")
    assert f"{tmp_path}: no run log" in command.refusal("report", tmp_path)


@pytest.mark.parametrize("words", [("report", "--html"), ("trace", "-o"), ("backfill", "-o")])
def test_output_never_replaces_a_log_and_a_failure_keeps_the_earlier_file(log, command, tmp_path, words):
    name, option = words
    data = log.read_bytes()
    assert "is a run log" in command.refusal(name, log, option, log)
    assert log.read_bytes() == data
    assert "No such file" in command.refusal(name, log, option, tmp_path / "absent" / "out")
    assert "No space left" in command.refusal(name, log, option, "/dev/full")
    log.write_bytes(with_line_3(b"oops")(data))
    (tmp_path / "out").write_text("earlier")
    assert f"{log}:3: " in command.refusal(name, log, option, tmp_path / "out")
    assert (tmp_path / "out").read_text() == "earlier"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "runs"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "report"),
        (["reprot"], "reprot"),
        (["compare"], "BASE"),
        (["report", "x", "--jsno"], "--jsno"),
        (["compare", "x", "y", "--fail-below", "nan"], "--fail-below is nan"),
        (["compare", "x", "y", "--fail-below", "95%"], "95%"),
        (["backfill", "x", "--every", "0"], "--every is 0"),
    ],
)
def test_bad_arguments_give_status_2(command, words, cause):
    assert cause in command.refusal(*words)


def test_the_version_is_that_in_the_log(logs, log, command):
    version = logs.records(log)[0]["steptare_version"]
    assert re.fullmatch(r"\d+\.\d+\.\d+", version)
    assert command("--version").stdout == f"steptare {version}\n"


@pytest.mark.parametrize("name", ["bench", "run"])
def test_bench_and_run_go_to_python_with_their_arguments_untouched(command, tmp_path, name):
    (tmp_path / "steptare").mkdir()
    (tmp_path / "steptare" / "__init__.py").touch()
    (tmp_path / "steptare" / "__main__.py").write_text("import json, sys; print(json.dumps(sys.argv[1:])); sys.exit(7)")
    words = [name, "--help", "a b", "", "--", "$HOME", "--version"]
    for python in ({"STEPTARE_PYTHON": sys.executable}, {"PATH": f"/absent:{os.path.dirname(sys.executable)}"}):
        done = command(*words, status=7, env={"PYTHONPATH": str(tmp_path)} | python)
        assert json.loads(done.stdout) == words


def test_without_the_python_package_the_command_says_what_to_install(command, tmp_path):
    assert "pip install" in command.refusal("bench", "mlp", env={"PATH": str(tmp_path)})
    assert "STEPTARE_PYTHON is '/absent'" in command.refusal("run", "x.py", env={"STEPTARE_PYTHON": "/absent"})
