"""The command line, which the first process and every rank read alike."""

import argparse
import os
from collections.abc import Callable
from typing import Any

from steptare import _core

from ._shapes import InputShape, parse_shape
from ._source import Kind, Source, find_function, find_model

# Cases, processes, timing and the report, shared with the C++ interface: python/binding/bench.cc.
native: Any = vars(_core)["_bench"]

_MODES = {
    Kind.FACTORY: ["eager", "torchscript", "compile"],
    Kind.TORCHSCRIPT: ["eager", "torchscript"],
    Kind.PACKAGE: ["aoti"],
}
_SHARDINGS = ("replicated", "fully_sharded")


class Arguments(argparse.Namespace):
    model: Source
    input: list[InputShape]
    mode: list[str]
    task: list[str]
    batch_size: list[int]
    world_size: list[int]
    sharding: str | Source
    backend: str
    compile_mode: str | None
    optimizer: str
    device: str
    threads: int | None
    warmup: int
    steps: int
    seconds: float
    timeout: float
    log_dir: str
    json: bool
    quiet: bool


def parse(argv: list[str]) -> Arguments:
    """Exits as argparse does for help or a bad option."""
    parser = argparse.ArgumentParser(
        prog="steptare bench",
        description="Benchmarks a module: compile time with a cold and a warm cache, steady step time, net rate, "
        "peak memory, and when compiling pays back. Each combination of the lists is one case, in new processes.",
        epilog="Exit status: 0 if every case ran, 1 if some failed, 2 for bad input.",
        allow_abbrev=False,
    )
    add = parser.add_argument

    def add_list(option: str, item: Callable[[str], object], metavar: str, help: str) -> None:
        convert = _explained(lambda text: [item(word.strip()) for word in text.split(",")])
        add(option, type=convert, action="extend", default=[], metavar=f"{metavar},...", help=help)

    add(
        "model",
        type=_explained(find_model),
        metavar="MODEL",
        help="a TorchScript file, an AOTInductor package, or file.py:factory, where factory(batch_size) returns "
        "(module, inputs)",
    )
    add(
        "--input",
        type=_explained(parse_shape),
        action="append",
        default=[],
        metavar="SHAPE",
        help="once for each input of a file, with B for the batch: Bx3x224x224, Bx512:bfloat16, Bx128:int64:0..32000",
    )
    modes = _one_of("eager", "torchscript", "compile", "aoti")
    add_list("--mode", modes, "M", "eager, torchscript, compile or aoti (default: all that apply)")
    add_list("--task", _one_of("inference", "training"), "T", "inference or training (default: all that apply)")
    add_list("--batch-size", _count, "N", f"samples for each rank (default: the factory's own, or {native.BATCH_SIZE})")
    add_list("--world-size", _count, "N", "the number of processes (default: 1, which is unsharded)")
    add(
        "--sharding",
        type=_explained(lambda text: find_function(text) if ".py" in text else _one_of(*_SHARDINGS)(text)),
        default="replicated",
        help="how the ranks share the model: replicated (the default), fully_sharded, or file.py:function",
    )
    add("--backend", default="inductor", help="the backend of torch.compile (default: %(default)s)")
    add("--compile-mode", metavar="MODE", help="the mode of torch.compile, such as max-autotune")
    add("--optimizer", choices=["sgd", "adamw"], default="sgd", help="for training (default: %(default)s)")
    add("--device", default="auto", help="cpu, or a kind such as cuda (default: the accelerator, if there is one)")
    count, seconds = _explained(_count), _explained(_seconds)
    add("--threads", type=count, metavar="N", help="CPU threads for each rank (default: an equal share of the cores)")
    for option, convert, default, metavar, help in [
        ("--warmup", count, native.WARMUP_STEPS, "N", "warm-up ends after N steps in a row without a compile"),
        ("--steps", count, native.STEPS, "N", "time at least N steps"),
        ("--seconds", seconds, native.SECONDS, "S", "time steps for at least S seconds"),
        ("--timeout", seconds, native.TIMEOUT, "S", "stop a case's processes after S seconds"),
    ]:
        add(option, type=convert, default=default, metavar=metavar, help=f"{help} (default: {default:g})")
    add(
        "--log-dir",
        default=os.environ.get("STEPTARE_LOG_DIR", ""),
        metavar="DIR",
        help="write run logs for `steptare compare`, in a folder for each case",
    )
    add("--json", action="store_true", help="print JSON instead of the table")
    add("--quiet", action="store_true", help="show no progress")
    return parser.parse_args(argv, Arguments())


def plan(arguments: Arguments) -> Any:
    """Gives the native Benchmark. Raises ValueError for options that do not go together."""
    kind = arguments.model.kind
    if kind is Kind.FACTORY and arguments.input:
        raise ValueError("a factory returns its own inputs: leave out --input")
    if kind is not Kind.FACTORY:
        if not arguments.input:
            raise ValueError(f"{kind.value} needs the shape of each input, as in --input Bx3x224x224:float32")
        if arguments.batch_size and not any(None in shape.sizes for shape in arguments.input):
            raise ValueError("--batch-size has no effect here: write B for the batch, as in --input Bx3x224x224")
    description, modes = kind.value, _MODES[kind]
    if arguments.sharding == "fully_sharded":
        if kind is not Kind.FACTORY:
            raise ValueError(f"torch cannot fully shard {kind.value}: use replicated, or a file.py:factory")
        description, modes = "a fully sharded module", ["eager", "compile"]
    log_dir = os.fsencode(arguments.log_dir)
    return native.Benchmark(arguments, log_dir, description, modes, trains=kind is not Kind.PACKAGE)


def _explained(convert: Callable[[str], object]) -> Callable[[str], object]:
    """Keeps the message of a ValueError, which argparse would replace with its own."""

    def converted(text: str) -> object:
        try:
            return convert(text)
        except (ValueError, OSError) as error:
            raise argparse.ArgumentTypeError(native.printable(str(error))) from None

    return converted


def _one_of(*choices: str) -> Callable[[str], str]:
    def chosen(text: str) -> str:
        if text not in choices:
            raise ValueError(f"'{text}' is not one of {', '.join(choices)}")
        return text

    return chosen


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 9 and int(text) > 0):
        raise ValueError(f"'{text}' is not a whole number from 1 to 999999999")
    return int(text)


def _seconds(text: str) -> float:
    try:
        if 0 <= float(text) <= 1e9:
            return float(text)
    except ValueError:
        pass
    raise ValueError(f"'{text}' is not a number of seconds from 0 to 1e9")
