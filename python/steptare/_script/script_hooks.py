"""Hooks into torch, JAX and the frameworks when a script imports them, so that it alone decides what is imported."""

import functools
import os
import sys
from operator import attrgetter
from types import ModuleType
from typing import Any

from steptare._frameworks.batch_work import WorkReader
from steptare._hooks.around import Around, Call, Hook, Hooked
from steptare._hooks.imports import when_imported
from steptare._hooks.taps import make_tap
from steptare._process import lifetime
from steptare._scope import Scope
from steptare._script import environment
from steptare._script.jax_calls import JaxCalls
from steptare._script.observer import IN_NOTHING, IN_OTHER, Lane, observer, outside_all
from steptare._script.script_run import ScriptRun
from steptare._script.torch_calls import Calls
from steptare._script.workers import Workers

_SAVES = {
    "torch": ("save",),
    "safetensors.torch": ("save_file",),
    "torch.distributed.checkpoint": ("save", "async_save"),
}
_for_good: list[Hooked] = []


def _script() -> ScriptRun:
    assert isinstance(lifetime.script, ScriptRun)
    return lifetime.script


@functools.cache
def watch_plain_loops() -> None:
    # Where one is imported already, the program may have made its optimiser or jitted its step.
    when_imported("torch", functools.partial(Calls, late="torch" in sys.modules))
    when_imported("jax", functools.partial(JaxCalls, late="jax" in sys.modules))
    saves = make_tap(_before_save, _after_save)
    for module, names in _SAVES.items():
        when_imported(module, functools.partial(_attach, saves, names))
    os.register_at_fork(after_in_child=observer.forget_parent)


@functools.cache
def install_hooks() -> None:
    watch_plain_loops()
    watch_frameworks()
    environment.claim_workers()
    Workers(lambda: _script().settings_for_worker(), ScriptRun.for_worker, lambda last: _script().end_work(last))


@functools.cache
def watch_frameworks() -> None:
    _hook_for_good("transformers.trainer", "Trainer.__init__", _join_trainer)
    when_imported("keras", _hook_keras)
    for package in ("lightning.pytorch", "pytorch_lightning"):
        _hook_for_good(f"{package}.trainer.trainer", "Trainer.__init__", _join_lightning)
        _hook_for_good(f"{package}.strategies.launchers.multiprocessing", "_MultiProcessingLauncher.launch", _hand_over)


def begin_in_worker(settings: Any) -> None:
    """In a spawned process, before it imports the script."""
    ScriptRun.for_worker(settings)
    install_hooks()


def _attach(tap: Any, names: tuple[str, ...], module: ModuleType) -> None:
    for name in names:
        tap.attach(getattr(module, name))


def _before_save(function: Any, args: object, kwargs: object) -> tuple[Lane, Scope] | None:
    if (lane := outside_all()) is None or observer.run is None:
        return None
    if function.__name__ == "async_save":
        observer.run.describe(saves_in_background=True)
    observer.catch_up()
    lane.loop.expect_training(True)
    # Other threads train on meanwhile.
    if lane.loop.has_company:
        return None
    scope = observer.run.time("checkpoint")
    lane.inside = IN_OTHER
    return lane, scope


def _after_save(token: tuple[Lane, Scope], result: object, error: object) -> None:
    lane, scope = token
    lane.inside = IN_NOTHING
    scope.close()


def _hook_for_good(module: str, method: str, hook: Hook) -> None:
    when_imported(module, lambda imported: _for_good.append(Hooked(attrgetter(method)(imported), hook)))


def _join_trainer(call: Call) -> Around:
    yield
    from steptare.transformers import Attachment

    # The Trainer prints its logs, and the script's output is its own.
    Attachment(call.args[0], _script(), WorkReader(None), log=False, replaceable=False)


def _join_lightning(call: Call) -> Around:
    yield
    from steptare.lightning import SteptareCallback

    trainer = call.args[0]
    # Before those that save, where Lightning would have put it.
    position = len(trainer.callbacks) - len(trainer.checkpoint_callbacks)
    trainer.callbacks.insert(position, SteptareCallback._sharing(_script()))


def _hook_keras(module: ModuleType) -> None:
    from steptare.keras import SteptareCallback

    SteptareCallback._join_every_call(_script)


def _hand_over(call: Call) -> Around:
    _script().leave_to_workers()
    yield
