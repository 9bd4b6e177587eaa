"""One rank of one case: a process that `steptare bench` starts with its own arguments."""

import contextlib
import datetime
import os
import sys
import traceback
import warnings
from dataclasses import dataclass
from typing import Any, cast

import torch
import torch.distributed as dist

import steptare
from steptare._devices.device import TorchDevice

from . import _models, sharding
from ._accelerator import choose_device, peak_bytes
from ._arguments import Arguments, native, parse, plan
from ._errors import CaseError, InputsError, ModelError, one_line
from ._models import Model
from ._source import Kind, Source
from ._steps import make_step
from ._trees import leaves, moved


@dataclass(frozen=True)
class Job:
    mode: str
    training: bool
    batch_size: int | None
    rank: int
    world_size: int
    run_name: str
    log_dir: bytes
    store: bytes


def run_rank(arguments: Arguments) -> None:
    benchmark = plan(arguments)
    job = Job(**benchmark.job())
    device = choose_device(arguments.device, job.rank, job.world_size)
    dist.init_process_group(
        dist.Backend.default_device_backend_map.get(device.type, "gloo"),
        store=dist.FileStore(os.fsdecode(job.store), job.world_size),  # type: ignore[attr-defined]
        rank=job.rank,
        world_size=job.world_size,
        timeout=datetime.timedelta(seconds=arguments.timeout),
    )

    def largest(value: int) -> int:
        if job.world_size == 1:
            return value
        tensor = torch.tensor(value, device=device)
        dist.all_reduce(tensor, dist.ReduceOp.MAX)
        return int(tensor)

    watch = ["torch_compile"] if arguments.model.kind is Kind.FACTORY else []
    if job.mode == "torchscript":
        watch.append("torchscript")
    # The timing drains the device itself, and reads its own events.
    with steptare.Run(job.run_name, log_dir=os.fsdecode(job.log_dir) or None, watch=watch, fence=False) as run:
        remarks: list[str] = []
        with run.time("prepare"):
            model = prepare(arguments, job, device, run, remarks)
            step = make_step(model, job.training, arguments.optimizer)
        optimised = job.mode != "eager" or arguments.model.kind is not Kind.TORCHSCRIPT
        try:
            with torch.set_grad_enabled(job.training), torch.jit.optimized_execution(optimised):  # type: ignore[attr-defined]
                benchmark.measure(
                    run,
                    step,
                    largest,
                    device=None if device.type == "cpu" else TorchDevice(),
                    peak_device_bytes=lambda: peak_bytes(device),
                    batch_size=model.batch_size,
                    device_name=device.type,
                    threads=torch.get_num_threads(),
                    warnings=remarks,
                )
        except RuntimeError as error:
            if not arguments.input or run.summary().get("warmup_steps") or isinstance(error, torch.OutOfMemoryError):
                raise
            given = ", ".join(f"{list(tensor.shape)} {tensor.dtype}" for tensor in leaves((model.args, model.kwargs)))
            raise InputsError(f"the first step failed on {given}: {one_line(error)}") from error
    # No rank closes its connections while another still needs them.
    with contextlib.suppress(RuntimeError):
        largest(0)


def prepare(arguments: Arguments, job: Job, device: torch.device, run: steptare.Run, remarks: list[str]) -> Model:
    """Loads, scripts, shards, moves and compiles, in that order."""
    source = arguments.model
    torch.manual_seed(0)
    if source.kind is Kind.FACTORY:
        model = _models.from_factory(source, job.batch_size)
    elif source.kind is Kind.TORCHSCRIPT:
        model = _models.from_torchscript(source, arguments.input, job.batch_size)
    else:
        import torch._inductor.package as _  # noqa: F401 - seconds that are no part of the load

        with run.compiling("aoti"):
            model = _models.from_package(source, arguments.input, job.batch_size, device)
    if job.training and not any(parameter.requires_grad for parameter in model.module.parameters()):
        raise CaseError("the model has no parameter to train: give --task inference")
    # A frozen module has no such attribute.
    if hasattr(model.module, "training"):
        model.module.train(job.training)
    if job.mode == "torchscript" and source.kind is Kind.FACTORY:
        sharding.move(model.module, torch.device("cpu"))
        model.module = to_torchscript(model, run, remarks)

    if isinstance(arguments.sharding, Source):
        shard = _models.load_function(arguments.sharding)
    else:
        shard = getattr(sharding, arguments.sharding)
    sharded = shard(model.module, sharding.Placement(job.rank, job.world_size, device, job.training))
    if not isinstance(sharded, torch.nn.Module):
        raise ModelError(f"the sharding returned {type(sharded).__name__}: it must return the module")
    model.module = sharding.move(sharded, device)
    model.args, model.kwargs = moved((model.args, model.kwargs), device)

    if job.mode == "compile":
        # The call compiles nothing yet, but its seconds of imports are a price of compiling.
        with run.compiling("torch_compile"):
            compiled = torch.compile(model.module, backend=arguments.backend, mode=arguments.compile_mode)
        model.module = cast(torch.nn.Module, compiled)
    return model


def to_torchscript(model: Model, run: steptare.Run, remarks: list[str]) -> torch.nn.Module:
    scripted: Any
    with run.compiling("torchscript"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            scripted = torch.jit.script(model.module)
        except Exception as error:
            remarks.append(native.printable(f"the model was traced, since torch.jit.script failed: {one_line(error)}"))
            inputs = {"example_kwarg_inputs": model.kwargs} if model.kwargs else {"example_inputs": model.args}
            scripted = torch.jit.trace(  # type: ignore[no-untyped-call]
                model.module, strict=False, check_trace=False, **inputs
            )
    return cast(torch.nn.Module, scripted)


def main() -> int:
    try:
        run_rank(parse(sys.argv[1:]))
    except Exception as error:
        cause, traced = (error.cause, error.__cause__) if isinstance(error, CaseError) else ("case", error)
        native.fail(cause, one_line(error), "".join(traceback.format_exception(traced)) if traced else "")
        return 1
    return 0


if __name__ == "__main__":
    # Tearing down a process group can wait for a rank that has failed.
    os._exit(main())
