"""The options of `steptare run` and `%%steptare`, and the folder that their logs go to."""

import argparse
import contextlib
import os
import tempfile
from collections.abc import Callable
from typing import Any

from steptare import _core
from steptare._compile_cache import settings as cache_settings
from steptare._hooks.faults import warn

_OF_A_RUN = (
    *("name", "serve", "log_dir", "push", "textfile", "tensorboard", "trackers", "progress", "total_steps", "flops"),
    *("stall_after", "abort_after", "keep_arguments", "run_id", "price_per_hour", "profile_steps"),
    *("against_eager", "compile_cache"),
)
RANKS_PER_BATCH = "STEPTARE_RANKS_PER_BATCH"
_PER_STEP = ("samples", "tokens")
_LEAST_ROOM = 4 << 20


def _amount(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < (amount := float(text)) <= 1e30:
            return amount
    raise argparse.ArgumentTypeError(f"{text!r} is not a number above zero, such as 64")


def _count(text: str) -> int:
    with contextlib.suppress(ValueError):
        if 0 < (count := int(text)) <= 2**53:
            return count
    raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero, such as 5000")


def add_options(parser: argparse.ArgumentParser) -> None:
    def flag(name: str, about: str) -> None:
        parser.add_argument(name, action="store_true", default=None, help=about)

    def number(name: str, metavar: str, kind: Callable[[str], float], about: str) -> None:
        parser.add_argument(name, metavar=metavar, type=kind, help=about)

    add = parser.add_argument
    add("--name", help="the run's name; by default the script's")
    add("--run-id", metavar="ID", help="give all restarts of a job the same id, so that they count as one run")
    add("--log-dir", metavar="DIR", help="the folder for logs, or `off`; by default ~/.local/state/steptare/runs")
    add("--serve", metavar="ADDR", help="serve the live page and /metrics at PORT or HOST:PORT")
    add("--push", metavar="URL", help="push the metrics to a Pushgateway")
    add("--textfile", metavar="PATH", help="write the metrics for node_exporter's text file collector")
    add("--tensorboard", metavar="DIR", help="write the figures for TensorBoard")
    flag("--trackers", "add the figures to the TensorBoard writer, W&B run or MLflow run that the job has open")
    add("--json", metavar="FILE", help="write the summary as JSON")
    flag("--progress", "show step, rate and time left")
    number("--total-steps", "N", _count, "how many steps the job will train, to show the time left")
    number("--price-per-hour", "X", _amount, "the price of one GPU for one hour (or of one host, with no GPU)")
    add("--flops", choices=["auto"], help="count the FLOPs of each training step, for MFU")
    number("--profile-steps", "N", _count, "find the costliest modules and operators of N steps")
    flag("--against-eager", "run some steps eagerly, to measure whether torch.compile pays")
    add("--compile-cache", metavar="DIR", help="keep compiled code here for later starts, on any host")
    number("--stall-after", "SECONDS", _amount, "report a hang after this long without progress (default: adaptive)")
    number("--abort-after", "SECONDS", _amount, "end the job with status 124 after this long without progress")
    flag("--keep-arguments", "record the text values of the script's arguments, which are hidden by default")
    for kind in _PER_STEP:
        about = f"the {kind} that each process trains on in a step, if Steptare counts them wrongly"
        number(f"--{kind}-per-step", "N", _amount, about)
    number("--ranks-per-batch", "N", _count, "N neighbouring ranks share each batch, as in tensor parallelism")


def choose(
    parser: argparse.ArgumentParser, arguments: argparse.Namespace
) -> tuple[dict[str, Any], dict[str, float], bytes]:
    """The options of a run, the work in each step, and the file for the JSON summary."""
    # The job may change its working directory.
    for name in ("log_dir", "textfile", "tensorboard", "json"):
        if getattr(arguments, name):
            setattr(arguments, name, _absolute(getattr(arguments, name))[0])
    if arguments.json and (os.path.isdir(arguments.json) or not os.access(os.path.dirname(arguments.json), os.W_OK)):
        parser.error(f"cannot write {arguments.json!r}: give a file in a folder that exists and is writable")
    try:
        if folder := cache_settings.folder_of(arguments.compile_cache):
            cache_settings.most_bytes()
    except ValueError as error:
        parser.error(str(error))
    if folder or arguments.compile_cache is not None:
        arguments.compile_cache = folder or False
    if arguments.ranks_per_batch:
        os.environ[RANKS_PER_BATCH] = str(arguments.ranks_per_batch)
    options = {name: value for name in _OF_A_RUN if (value := getattr(arguments, name)) is not None}
    per_step = {kind: amount for kind in _PER_STEP if (amount := getattr(arguments, f"{kind}_per_step")) is not None}
    return options, per_step, os.fsencode(arguments.json or "")


def _absolute(typed: str) -> tuple[str, bool]:
    """Empty for `off`. And whether it is a remote address."""
    path, is_remote = _core.local_path(os.fsencode(typed))
    return os.fsdecode(path if is_remote or not path else os.path.abspath(path)), is_remote


def kept_folder(given: str | None) -> str:
    """Makes the folder. Empty if no log is to be kept, or none can be, which it then says."""
    if given is None:
        given = os.environ.get("STEPTARE_LOG_DIR", "").strip() or None
    folder, is_remote = (os.fsdecode(_core.default_log_folder()), False) if given is None else _absolute(given)
    try:
        if given is None:
            _make_default(folder)
        elif folder:
            _make_given(folder, is_remote)
    except OSError as error:
        where = folder.partition("//")[0] or "the default folder"
        warn(f"no log is kept in {where}: {error.strerror}. Give --log-dir a local folder")
        return ""
    return folder


def _make_given(folder: str, is_remote: bool) -> None:
    if is_remote:
        raise OSError(0, "it is a remote address")
    os.makedirs(folder, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise OSError(0, "it cannot be written")


def _make_default(folder: str) -> None:
    if not folder:
        raise OSError(0, "there is no home folder")
    for each in (os.path.dirname(folder), folder):
        os.makedirs(each, 0o700, exist_ok=True)
    # Only a write shows that a quota is used up.
    with tempfile.TemporaryFile(dir=folder, prefix=".") as file:
        file.write(bytes(4096))
    if (disk := os.statvfs(folder)).f_blocks and disk.f_bavail * disk.f_frsize < _LEAST_ROOM:
        raise OSError(0, "the disk is full")


def scratch_folder() -> str:
    """Where logs are not kept, the processes of a job still need one. Empty if there is none."""
    chosen = tempfile.tempdir
    try:
        return tempfile.mkdtemp(prefix="steptare-")
    except OSError:
        return ""
    finally:
        tempfile.tempdir = chosen  # The job may yet set TMPDIR.
