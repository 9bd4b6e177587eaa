"""`steptare run`: measures a script or any other command, which is left unchanged."""

import argparse
import atexit
import importlib.util
import os
import re
import shutil
import sys
from typing import Any

from steptare import _core
from steptare._run import Run
from steptare._script import environment
from steptare._script.options import add_options, choose, kept_folder, scratch_folder
from steptare._script.program import end_as, run_program
from steptare._script.script import name_of, run_as_main, without_own_folder
from steptare._script.starter import Starter

_NO_EXPORTS: dict[str, Any] = dict.fromkeys(("log_dir", "push", "textfile", "tensorboard", "merge_ranks"), False)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="steptare run",
        usage="%(prog)s [OPTIONS] (COMMAND | SCRIPT | -m MODULE) [ARGS...]",
        description="Runs a command as it is, such as `python train.py`, `torchrun ...` or `bash job.sh`, and measures "
        "the training in every process below it. Input, output, signals and exit status are the command's; the table "
        "goes to standard error.",
        allow_abbrev=False,
    )
    add_options(parser)
    parser.add_argument("-m", dest="module", action="store_true", help="run a module, as python -m does")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND ARGS...", help="passed on untouched")
    return parser


def main(argv: list[str]) -> int:
    parser = _parser()
    arguments = parser.parse_args(argv)
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        parser.error("the command or script to run is missing")
    if not arguments.module and _is_a_script_for_this_python(command):
        command = command[1:]
    target = command[0]
    if arguments.module and not _can_import(target.partition(".")[0]):
        parser.error(f"there is no module named {target!r}")
    if not arguments.module and re.match(r"[A-Za-z_]\w*=", target) and not os.path.exists(target):
        command.insert(0, target := "env")
    program = None if arguments.module else _find_program(parser, target)
    options, per_step, json = choose(parser, arguments)
    name = target if arguments.module else name_of(target)
    serve = options.pop("serve", os.environ.get("STEPTARE_SERVE"))
    own: dict[str, Any] = {} if serve is None else {"serve": serve}
    kept = kept_folder(options.pop("log_dir", None))
    folder, mark = kept or scratch_folder(), f".in-{os.urandom(6).hex()}"
    outer = environment.above().mark
    _core.set_command_mark(outer)
    # What a launcher has pushed under its name is then replaced by the training's figures.
    named = {"name": name} if program is None and options.keys() & {"push", "textfile"} else {}
    environment.hand_down(environment.Above(outer + mark, folder), named | options, per_step)
    options = {"name": name, **options, **own, "log_dir": kept or False}
    starter = Starter(options, folder, outer, _core.make_command(os.fsencode(folder), bool(kept), mark, json))
    sys.argv = command  # The run records it.
    try:
        if program is None:
            # Only here, so that any other command starts sooner.
            with without_own_folder():
                from steptare._script.script_hooks import install_hooks
                from steptare._script.script_run import ScriptRun
            holder = ScriptRun(options, per_step, starter)
            holder.take_process()
            holder.run.snapshot()
        else:
            # It measures nothing. It serves, and follows the logs.
            checked = {key: options[key] for key in ("run_id", "price_per_hour") if key in options}
            starter.begin(Run(options["name"], watch=[], fence=None, **own, **checked, **_NO_EXPORTS))
    except (ValueError, OSError) as error:
        starter.give_up()
        parser.error(str(error))
    if program is not None:
        return _run_program(program, command, starter)
    install_hooks()
    # Registered first, so it runs last: after the script's traceback, threads and own exit handlers.
    atexit.register(holder.finish)
    run_as_main(target, as_module=arguments.module)
    return 0


def _run_program(path: str, command: list[str], starter: Starter) -> int:
    try:
        status = run_program(path, command)
    except OSError as error:
        starter.give_up()
        print(f"steptare run: cannot start {command[0]!r}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
    starter.finish(ran_a_script=False)
    return end_as(status)


def _is_a_script_for_this_python(command: list[str]) -> bool:
    """Then it runs in this very process, which is the closest to running it alone."""
    found = shutil.which(command[0])
    if found is None or len(command) < 2 or not command[1].endswith(".py") or not os.access(command[1], os.R_OK):
        return False
    beside = os.path.dirname(os.path.abspath(found)) == os.path.dirname(sys.executable)
    return beside and os.path.samefile(found, sys.executable)


def _find_program(parser: argparse.ArgumentParser, target: str) -> str | None:
    """Its path, or None for a Python script."""
    if target.endswith(".ipynb"):
        parser.error(f"{target!r} is a notebook: put `%load_ext steptare` into it, and `%%steptare` above the training")
    is_folder = os.path.isdir(target)
    if is_folder and os.path.exists(os.path.join(target, "__main__.py")):
        return None
    if (is_folder or not os.path.exists(target)) and (found := shutil.which(target)):
        return found
    if not os.path.exists(target) and not target.endswith(".py"):
        parser.exit(127, f"steptare run: {target!r} is neither a file nor a command on PATH\n")
    if not os.access(target, os.R_OK):
        reason = "no permission" if os.path.exists(target) else "no such file"
        parser.error(f"cannot read the script {target!r}: {reason}")
    if target.endswith(".py") or not os.path.isfile(target):
        return None
    with open(target, "rb") as file:
        first = file.readline(256)
    is_other = b"python" not in first if first.startswith(b"#!") else target.endswith((".sh", ".bash"))
    if not (is_other or first.startswith(b"\x7fELF")):
        return None
    if not os.access(target, os.X_OK):
        parser.exit(126, f"steptare run: {target!r} is not executable: put its interpreter, such as bash, before it\n")
    return os.path.abspath(target)


def _can_import(name: str) -> bool:
    return name.isidentifier() and importlib.util.find_spec(name) is not None
