"""`steptare run`: measures a script that is left unchanged."""

import argparse
import atexit
import contextlib
import importlib.util
import os
import sys

from steptare import _core
from steptare._script.script import run_as_main
from steptare._script.script_hooks import install_hooks
from steptare._script.script_run import ScriptRun

_EXPORTERS = ("serve", "log_dir", "push", "textfile", "progress")
_RUN_OPTIONS = ("name", *_EXPORTERS, "total_steps", "flops", "stall_after", "abort_after", "keep_arguments", "run_id")
_PER_STEP = ("samples", "tokens")
_CHILD_FLAG = "--started-by-lightning"


def _amount(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < (amount := float(text)) <= 1e30:
            return amount
    raise argparse.ArgumentTypeError(f"{text!r} is no number above zero, such as 64")


def _steps(text: str) -> int:
    with contextlib.suppress(ValueError):
        if 0 < (steps := int(text)) <= 2**53:
            return steps
    raise argparse.ArgumentTypeError(f"{text!r} is no whole number above zero, such as 5000")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="steptare run",
        usage="%(prog)s [OPTIONS] (SCRIPT | -m MODULE) [ARGS...]",
        description="Runs a Python script as it is and measures its training: a Hugging Face Trainer, Lightning, "
        "Keras, or a plain loop in PyTorch or JAX. Arguments, output and exit status are the script's; the table goes "
        "to standard error.",
        allow_abbrev=False,
    )
    parser.add_argument("--name", help="the run's name; by default the script's")
    parser.add_argument("--run-id", metavar="ID", help="attempts with the same id are one run")
    parser.add_argument("--serve", metavar="ADDR", help="serve the page and /metrics at HOST:PORT")
    parser.add_argument("--log-dir", metavar="DIR", help="write the run's log into this folder")
    parser.add_argument("--push", metavar="URL", help="push the metrics to a Pushgateway")
    parser.add_argument("--textfile", metavar="PATH", help="write the metrics for node_exporter's text file collector")
    parser.add_argument("--json", metavar="FILE", help="write the summary as JSON")
    parser.add_argument("--progress", action="store_true", default=None, help="show step, rate and time left")
    parser.add_argument("--total-steps", metavar="N", type=_steps, help="the last training step, for the time left")
    parser.add_argument("--flops", choices=["auto"], help="count the FLOPs of each training step, for MFU")
    parser.add_argument("--stall-after", metavar="SECONDS", type=_amount, help="a longer wait is a stall")
    parser.add_argument("--abort-after", metavar="SECONDS", type=_amount, help="end a job that has hung so long")
    parser.add_argument(
        "--keep-arguments", action="store_true", default=None, help="record the values of the script's arguments"
    )
    for kind in _PER_STEP:
        help_text = f"the {kind} in each training step of each process, in place of the inferred count"
        parser.add_argument(f"--{kind}-per-step", metavar="N", type=_amount, help=help_text)
    parser.add_argument("-m", dest="module", action="store_true", help="run a module, as python -m does")
    parser.add_argument(_CHILD_FLAG, action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="SCRIPT ARGS...", help="passed on untouched")
    return parser


def main(argv: list[str]) -> int:
    parser = _parser()
    arguments = parser.parse_args(argv)
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        parser.error("the script to run is missing")
    target = command[0]
    if not arguments.module and not os.access(target, os.R_OK):
        parser.error(
            f"cannot read the script {target!r}: {'no permission' if os.path.exists(target) else 'no such file'}"
        )
    if arguments.module and not _can_import(target.partition(".")[0]):
        parser.error(f"there is no module named {target!r}")
    # The script may change its working directory.
    for name in ("log_dir", "textfile", "json"):
        if getattr(arguments, name):
            path, is_remote = _core.local_path(os.fsencode(getattr(arguments, name)))
            setattr(arguments, name, os.fsdecode(path if is_remote or not path else os.path.abspath(path)))
    if arguments.json and (os.path.isdir(arguments.json) or not os.access(os.path.dirname(arguments.json), os.W_OK)):
        parser.error(f"cannot write {arguments.json!r}: give a file in a folder that exists and is writable")

    options = {name: value for name in _RUN_OPTIONS if (value := getattr(arguments, name)) is not None}
    stem = target if arguments.module else os.path.splitext(os.path.basename(os.path.abspath(target)))[0]
    options.setdefault("name", stem)
    per_step = {kind: amount for kind in _PER_STEP if (amount := getattr(arguments, f"{kind}_per_step")) is not None}
    sys.argv = command  # The run records it.
    holder = ScriptRun(options, arguments.json, per_step)
    holder.take_process()
    # A process that Lightning starts learns its rank only later, and must not report under another meanwhile.
    if not arguments.started_by_lightning:
        try:
            holder.run.snapshot()
        except (ValueError, OSError) as error:
            parser.error(str(error))
    again = [sys.executable, "-m", "steptare", "run", _CHILD_FLAG]
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        again += [] if name == "progress" else [flag if value is True else f"{flag}={value}"]
    again += [f"--{kind}-per-step={amount}" for kind, amount in per_step.items()]
    again += ["-m", target] if arguments.module else [os.path.abspath(target)]
    install_hooks(command_for_children=again)
    # Registered first, so it runs last: after the script's traceback, threads and own exit handlers.
    atexit.register(holder.finish)
    run_as_main(target, as_module=arguments.module)
    return 0


def _can_import(name: str) -> bool:
    return name.isidentifier() and importlib.util.find_spec(name) is not None
