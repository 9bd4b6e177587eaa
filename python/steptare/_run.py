"""Run: the account of one training process."""

import contextlib
import html
import importlib
import os
import sys
from collections.abc import Callable, Iterable, Sized
from typing import TYPE_CHECKING, Any, Literal, SupportsFloat, TypeVar

from steptare import _arguments, _core, _detectors, _world
from steptare._compile_cache import settings as cache_settings
from steptare._core import CompileSink, LoopScope, ManualClock, Snapshot
from steptare._devices import device, values
from steptare._findings import Finding, Line, findings_of, lines_of
from steptare._flops import calls as counted_flops
from steptare._hooks import faults, tracing
from steptare._loop import Loop, SizedLoop
from steptare._process import exporting, lifetime, outcomes, ranks, threads
from steptare._scope import OpenCompile, Scope
from steptare._summary import Summary, summarise
from steptare._watchers import code, setup, stalls

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

_T = TypeVar("_T")

Category = Literal["step", "data_wait", "compile", "checkpoint", "prepare", "other"]
Destination = str | os.PathLike[str] | Literal[False] | None


class Run(_core.Run):
    """The account of one training process. It starts at once, and ends with finish() or its `with` block.

    One thread at a time records, and the run passes to another between loops and steps. Any thread, and any signal
    handler, may read or finish it. A wrong argument here raises TypeError or ValueError. A bad value while recording,
    or an exporter's fault, is counted and logged once, and never raises.

    Args:
        name: The label `run` of every metric, and the name of the run's logs.
        serve: HOST:PORT, or a port on loopback, for Prometheus to scrape. Port 0 takes any: see `address`.
        log_dir: The folder for the run's log, which `steptare report` reads.
        push: The URL of a Pushgateway.
        textfile: The file for node_exporter's text file collector.
        tensorboard: A folder for TensorBoard's event file. Each of these five is read from its variable, such as
            STEPTARE_SERVE, if it is None, and is off if it is False.
        trackers: Whether to add the figures to the TensorBoard writer, W&B run or MLflow run that the job has open.
        infer: Whether to find steps, samples and phases as `steptare run` does, so that the loop needs no change.
        price_per_hour: Of each device held, or each host where there is none. By default STEPTARE_PRICE_PER_HOUR.
        progress: Whether rank 0 shows the step, net rate and time left on standard error.
        watch: The compile detectors, of "torch_compile", "jax", "triton", "cpp_extension" and "torchscript".
            Also "parts", "lines", "resources" and "stalls". "auto" is all of them, "torchscript" from the first use
            of torch.jit.
        stall_after: A wait of so many seconds is a stall. By default STEPTARE_STALL_AFTER, or else learnt.
        abort_after: A wait of so many seconds ends the process with status 124. By default STEPTARE_ABORT_AFTER.
        keep_arguments: Whether the log has the values of the program's arguments, and not only short marks for them.
            By default STEPTARE_KEEP_ARGUMENTS.
        run_id: Attempts with the same id are one run. By default STEPTARE_RUN_ID, or else their logs show it.
        clock: A ManualClock, for tests with exact values.
        fence: "auto" drains and times torch's accelerator once the process uses one. None leaves it alone.
            A function is called instead wherever the device must be drained.
        first_step: The global step at the start.
        total_steps: The global step at which training will end, for the time left.
        global_step_prefix: The prefix whose steps advance the global step.
        rank, world_size, local_rank: By default from the variables of torchrun, Open MPI or Slurm.
        replica: Ranks with the same replica report the same batch. By default the rank.
        merge_ranks: Whether rank 0 also gives the whole job's figures. By default STEPTARE_MERGE_RANKS, or else
            wherever the job has a store.
        peak_flops_per_second: Of this rank's devices, for MFU. By default the maker's figure, if that is known.
        flops: "auto" counts the FLOPs of each training step.
        profile_steps: Rank 0 takes a profile() of so many steps, once ten have warmed it up.
        against_eager: Whether to run some steps eagerly, in turn with compiled ones, to see whether torch.compile pays.
        compile_cache: A folder that keeps the compilers' caches for later starts, on any host. By default
            STEPTARE_COMPILE_CACHE, and off if it is False.
        finer: The exporters' other settings, such as push_interval and serve_auth.
    """

    _has_counted_flops = False
    _feed: Any = None  # Of the trackers.
    _process = 0  # Until it has started, nothing is to be ended.

    def __init__(
        self,
        name: str = "run",
        *,
        serve: str | int | None = None,
        log_dir: Destination = None,
        push: str | Literal[False] | None = None,
        textfile: Destination = None,
        tensorboard: Destination = None,
        trackers: bool | None = None,
        infer: bool = False,
        price_per_hour: float | None = None,
        progress: bool | None = None,
        watch: str | Iterable[str] | None = "auto",
        clock: ManualClock | None = None,
        fence: Literal["auto"] | bool | Callable[[], object] | None = "auto",
        first_step: int = 0,
        total_steps: int | None = None,
        global_step_prefix: str = "train",
        rank: int | None = None,
        world_size: int | None = None,
        local_rank: int | None = None,
        replica: int | None = None,
        merge_ranks: bool | ranks.Store | None = None,
        peak_flops_per_second: float | None = None,
        flops: Literal["auto"] | None = None,
        stall_after: float | None = None,
        abort_after: float | None = None,
        keep_arguments: bool | None = None,
        run_id: str | None = None,
        profile_steps: int | None = None,
        against_eager: bool | None = None,
        compile_cache: Destination = None,
        **finer: "Unpack[exporting.ExporterOptions]",
    ) -> None:
        places = {"serve": serve, "log_dir": log_dir, "push": push, "textfile": textfile, "tensorboard": tensorboard}
        exporters = exporting.check(places | finer)
        watched, detectors = _detectors.choose(watch)
        if flops is not None and not (isinstance(flops, str) and flops == "auto"):
            raise ValueError(f"flops is {flops!r}: give 'auto' or None, or pass a number to run.add(flops=n)")
        self._name = _arguments.label("name", name)
        if clock is not None and not isinstance(clock, ManualClock):
            raise _arguments.wrong_type("clock", clock, "a steptare.ManualClock, or None")
        ranks.check(merge_ranks)
        in_worker = lifetime.importing_for_a_worker()
        if _arguments.flag("infer", infer):
            importlib.import_module("steptare._script.in_program").install()
        script = lifetime.script if lifetime.script and (infer or lifetime.script.takes_every_run) else None
        script = None if in_worker else script
        # What `steptare run` may give too.
        given: dict[str, Any] = {
            **places,
            "progress": progress,
            "merge_ranks": merge_ranks,
            "flops": flops,
            "stall_after": stall_after,
            "abort_after": abort_after,
            "keep_arguments": keep_arguments,
            "run_id": run_id,
            "trackers": trackers,
            "price_per_hour": price_per_hour,
            "profile_steps": profile_steps,
            "against_eager": against_eager,
            "compile_cache": compile_cache,
        }
        if shared := script and script.make_way(name, given):
            self._name, given, beside = shared
            exporters = exporting.check({key: given[key] for key in places} | finer)

        def checked(key: str, check: Callable[..., _T], *limits: int) -> _T | None:
            return None if given[key] is None else check(key, given[key], *limits)

        against_eager, compile_cache = checked("against_eager", _arguments.flag), given["compile_cache"]
        cache = cache_settings.folder_of(compile_cache)
        cache_bytes = cache_settings.most_bytes() if cache else 0
        if against_eager and "torch_compile" not in watched and watch != "auto":
            raise ValueError("against_eager needs 'torch_compile' in watch")
        if cache and compile_cache and watch != "auto" and {"torch_compile", "jax", "triton"}.isdisjoint(watched):
            raise ValueError("compile_cache needs 'torch_compile', 'jax' or 'triton' in watch")
        trackers, profile_steps = checked("trackers", _arguments.flag), checked("profile_steps", _arguments.whole, 1)
        self._serve = exporters.get("serve")
        stall_after, abort_after = checked("stall_after", exporting.seconds), checked("abort_after", exporting.seconds)
        if (stall_after or abort_after) and "stalls" not in watched:
            detectors.append(stalls.watch)
        super().__init__(
            self._name,
            clock,
            bool(checked("progress", _arguments.flag)) and not in_worker,
            _arguments.whole("first_step", first_step),
            None if total_steps is None else _arguments.whole("total_steps", total_steps),
            _arguments.label("global_step_prefix", global_step_prefix),
            _arguments.place("rank", rank),
            _arguments.place("world_size", world_size, 1),
            _arguments.place("local_rank", local_rank),
            _arguments.place("replica", replica),
            _arguments.real("peak_flops_per_second", peak_flops_per_second),
            device.choose(fence),
            "resources" in watched and not in_worker,
            "stalls" in watched and not in_worker and not stalls.is_at_a_prompt(),
            None if in_worker else stall_after,
            None if in_worker else abort_after,
            checked("keep_arguments", _arguments.flag),
            checked("run_id", _arguments.label),
            checked("price_per_hour", _arguments.real),
            lifetime.take_start_up() if clock is None and not in_worker else 0.0,
        )
        self._finished = False
        self._older_errors = outcomes.EarlierErrors()
        self._sink = self._compiles()
        self._stop_detectors: list[_detectors.Stop] = []
        self._process = os.getpid()
        if in_worker:
            return  # The port and the files are the parent's.
        try:
            lifetime.free_ports(self)
            tracing.prepare()
            threads.keep_from_fork_warning()
            setup.describe_process(self)
            self._stop_detectors.extend(start(self) for start in detectors)
            if given["flops"]:
                self._stop_detectors.append(counted_flops.watch(self))
            if profile_steps and self._snapshot().rank == 0:
                self._profile(profile_steps, after=10)
            if against_eager:
                self._stop_detectors.append(importlib.import_module("steptare._watchers.against_eager").Trial(self).end)
            if cache and watched:
                keeper = importlib.import_module("steptare._compile_cache.keeper").Keeper(self, cache, cache_bytes)
                self._stop_detectors.append(keeper.end)
            if shared and beside:
                self._export(exporting.check(dict.fromkeys(places, False) | beside) | {"merge_ranks": False})
            self._export(exporters | ranks.start(given["merge_ranks"], self._snapshot().world_size))
            if trackers and self._snapshot().rank == 0:
                self._feed = importlib.import_module("steptare._trackers").Feed(self)
        except BaseException as error:
            self._end(error)
            self._stop_serving()
            raise
        lifetime.register(self)
        if script and shared:
            script.adopt(self)

    def loop(self, prefix: str, iterable: Iterable[_T], batches_per_step: int = 1) -> Loop[_T]:
        """A phase that books each fetch from `iterable` as data wait, and each body as a step.

        With gradient accumulation, `batches_per_step` iterations make one step.
        """
        if tracing.active():
            tracing.leave_graph()
            return iterable  # type: ignore[return-value]
        if not hasattr(type(iterable), "__iter__") and not hasattr(type(iterable), "__getitem__"):
            raise _arguments.wrong_type("iterable", iterable, "something that a `for` can go over")
        kind = SizedLoop if isinstance(iterable, Sized) else Loop
        group = _arguments.whole("batches_per_step", batches_per_step, 1)
        return kind(self, _arguments.label("prefix", prefix), iterable, group)

    def open_loop(self, prefix: str, batches_per_step: int = 1, *, batches: int | None = None) -> LoopScope:
        """Opens a loop that is driven by hand, for callbacks. `batches` is the number expected, for the time left."""
        return self._open_loop(
            _arguments.label("prefix", prefix),
            _arguments.whole("batches_per_step", batches_per_step, 1),
            None if batches is None else _arguments.whole("batches", batches),
        )

    def phase(self, prefix: str) -> Scope:
        """Books the time and work inside it to `prefix`, and takes that time off the phase around it."""
        if tracing.active():
            return _untimed()
        return Scope(self._phase, _arguments.label("prefix", prefix))

    def step(self) -> Scope:
        """One optimiser update, for code that has no iterable. Inside an open step it counts nothing."""
        if tracing.active():
            tracing.after_graph(tracing.count_step, self)
            return contextlib.nullcontext()  # type: ignore[return-value]
        return Scope(self._step)

    def time(self, category: Category) -> Scope:
        """Books the time inside it to a category. Compile, checkpoint and prepare are tare, and not in net time."""
        if tracing.active():
            return _untimed()
        return Scope(self._time, _arguments.text("category", category))

    def part(self, name: str) -> Scope:
        """Names a part of the time in `step`, such as "rollout". The innermost has the time, and tare stays tare."""
        if tracing.active():
            return _untimed()
        return Scope(self._part, _arguments.label("name", name))

    def compiling(self, backend: str = "manual", background: bool = False) -> Scope:
        """A compile that no detector sees, on any thread. One in the background is counted apart, never subtracted."""
        if tracing.active():
            return _untimed()
        _arguments.label("backend", backend)
        _arguments.flag("background", background)
        return Scope(lambda: OpenCompile(self._sink.begin(backend, not background)))

    def add(
        self,
        samples: SupportsFloat | None = None,
        tokens: SupportsFloat | None = None,
        padded_tokens: SupportsFloat | None = None,
        loss_tokens: SupportsFloat | None = None,
        flops: SupportsFloat | None = None,
    ) -> None:
        """Reports work that was done, for the innermost prefix.

        Each amount is a Python or NumPy number or a one-element tensor; one on an accelerator is read later, with no
        wait. A call with a negative, non-finite or non-numeric amount is dropped and counted.

        Args:
            samples: Examples.
            tokens: Real tokens, without padding.
            padded_tokens: All positions.
            loss_tokens: Those that the loss is taken over.
            flops: This rank's floating-point operations.
        """
        if tracing.active():
            return tracing.after_graph(tracing.add, self, samples, tokens, padded_tokens, loss_tokens, flops)
        self._add(samples, tokens, padded_tokens, loss_tokens, flops)

    def count(self, unit: str, amount: SupportsFloat = 1) -> None:
        """Reports work in a unit of your own, such as "env_steps". It gets the keys and rates that samples get."""
        if tracing.active():
            return tracing.after_graph(tracing.count, self, unit, amount)
        self._count(_arguments.label("unit", unit), amount)

    def describe(self, **settings: object) -> None:
        """Adds to the set-up that the log records and `steptare compare` shows, such as batch_size=64."""
        for key, value in settings.items():
            self._describe(key, str(value))

    def record(self, name: str, value: SupportsFloat) -> None:
        """Sets a scalar of the innermost prefix, such as the loss. It takes what add() takes, finite or not."""
        if tracing.active():
            return tracing.after_graph(tracing.record, self, name, value)
        self._record(name, value)

    def set_global_step(self, step: int) -> None:
        """Sets the global step, as after loading a checkpoint."""
        self._set_global_step(_arguments.whole("step", step))

    def set_total_steps(self, steps: int) -> None:
        """Sets the global step at which training will end, for the time left."""
        self._set_total_steps(_arguments.whole("steps", steps))

    def snapshot(self) -> Snapshot:
        """One consistent reading, which also marks the start of an interval for summary()."""
        return self._snapshot()

    def summary(self, since: Snapshot | None = None) -> Summary:
        """The figures so far, or those booked since a snapshot of this run. Print it for the table."""
        if since is not None and not isinstance(since, Snapshot):
            raise _arguments.wrong_type("since", since, "what this run's snapshot() returned")
        return summarise(self._snapshot() if since is None else self._snapshot() - since)

    def findings(self) -> list[Finding]:
        """Why the run is slow, the dearest cause first, and what a change would gain."""
        return findings_of(self._snapshot())

    def lines(self) -> list[Line]:
        """The lines of code that have taken most time, the costliest first."""
        return lines_of(self._snapshot())

    def profile(self, steps: int = 5) -> None:
        """Runs torch's profiler for the next steps, from the next update on, and keeps what is costliest.

        A snapshot then has `modules_forward`, `modules_backward`, `operators` and `kernels`, in seconds a step.
        """
        self._profile(_arguments.whole("steps", steps, 1), after=0)

    def _profile(self, steps: int, after: int) -> None:
        if not self._finished:
            request = importlib.import_module("steptare._watchers.profile").Request(self, steps, after)
            self._stop_detectors.append(request.end)

    def world_summary(self) -> _world.WorldSummary | None:
        """The whole job's figures as of the latest merge: on rank 0 with merge_ranks, and otherwise None."""
        return _world.summarise_world(self._snapshot())

    def metrics_text(self) -> str:
        """The page that a scrape gives."""
        return self._metrics_text()

    @property
    def name(self) -> str:
        """The name that it was given."""
        return self._name

    @property
    def address(self) -> str | None:
        """The HOST:PORT that is served, or None."""
        return self._address() or None

    @property
    def compiles(self) -> CompileSink:
        """Where a detector of your own reports."""
        return self._sink

    def finish(self) -> Summary:
        """Closes what is open and waits for the exporters' last write. Later recording is ignored.

        In an `except`, or a `finally` that an exception passes, the run has failed with that. The last figures are
        served until the run is dropped or another starts.
        """
        self._end(self._older_errors.unless_among(sys.exc_info()[1]))
        return self.summary()

    def _end(self, error: BaseException | None = None, *, silently: bool = False) -> None:
        """Every call does all of it, since an earlier one may have been interrupted, or be so still."""
        if os.getpid() != self._process:
            return
        try:
            self._finished = True
            self._find_parts(False)
            outcomes.set_ending(self, error)
            if not sys.is_finalizing():
                faults.guarded(code.describe_code)(self)
            for stop in reversed(self._stop_detectors):
                stop()
            self._stop_detectors = []
        finally:
            self._finish(silently)
        if self._feed is not None and not sys.is_finalizing():
            self._feed.end(self)

    def _finalize(self) -> None:
        """Nobody finished it, so the process's exit status has the last word."""
        if os.getpid() == self._process:
            self._end(self._older_errors.unless_among(lifetime.ending or outcomes.uncaught()), silently=True)

    __del__ = _core.finalizer

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, kind: object = None, error: BaseException | None = None, traceback: object = None) -> None:
        self._end(error)

    def __copy__(self) -> "Self":
        return self

    def __deepcopy__(self, memo: object) -> "Self":
        """A copy of a model or a callback reports to the same run."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """In another process, such as a spawned loader's worker, it is a run that ignores what it is told."""
        return _detached, (self._name,)

    def _repr_html_(self) -> str:
        found = "".join(f"<li>{html.escape(str(finding))}</li>" for finding in self.findings())
        return self.summary()._repr_html_() + (found and f"<ol>{found}</ol>")

    def __repr__(self) -> str:
        return f"<steptare.Run {self._name!r}{', finished' if self._finished else ''}>"


def _untimed() -> Scope:
    tracing.leave_graph()
    return contextlib.nullcontext()  # type: ignore[return-value]


def _detached(name: str) -> Run:
    run = Run.__new__(Run)
    _core.Run.__init__(run, name, None, False, 0, None, "train", 0, 1, 0, 0, None, None)
    run._finish()
    run._older_errors = outcomes.EarlierErrors()
    run._name, run._serve, run._sink, run._finished = name, None, run._compiles(), True
    return run


tracing.never_compile(Run, Loop, SizedLoop, Scope, OpenCompile)
_core.set_fault_describer(faults.describe)
_core.set_value_reader(values.read)
_core.short_circuit(Run.add, Run.record)
