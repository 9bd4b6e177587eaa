"""Hooks into torch and the frameworks when a script imports them, so that it alone decides what is imported when."""

import functools
import sys
from types import ModuleType
from typing import Any

from steptare import _core
from steptare._frameworks.batch_work import WorkReader
from steptare._frameworks.run_holder import RunHolder
from steptare._hooks.imports import when_imported
from steptare._hooks.interception import Around, Call, StandIn, call_within, patch
from steptare._script.plain_loop import Feed, PlainLoops
from steptare._script.plain_loop_clues import TorchClues
from steptare._script.script_run import ScriptRun


def install_hooks(holder: ScriptRun, command_for_children: list[str]) -> None:
    def on(module: str, hook: Any, *arguments: object) -> None:
        when_imported(module, lambda imported: hook(imported, *arguments))

    on("transformers.trainer", _hook_trainer, holder)
    for package in ("lightning.pytorch", "pytorch_lightning"):
        on(f"{package}.trainer.trainer", _hook_lightning, holder)
        on(f"{package}.strategies.launchers.subprocess_script", _hook_launcher, command_for_children)
        on(f"{package}.strategies.launchers.multiprocessing", _hook_spawner, holder)
    if (loops := holder.loops) is not None:
        on("torch", _hook_torch, loops)
        on("accelerate.data_loader", _hook_accelerate, loops)
        on("safetensors.torch", patch, "save_file", loops.saving)
        on("torch.distributed.checkpoint", _hook_distributed_saves, loops)


def _hook_trainer(module: ModuleType, holder: RunHolder) -> None:
    def attach(call: Call) -> Around:
        yield
        from steptare.transformers import Attachment

        # The Trainer prints its logs, and the script's output is its own.
        Attachment(call.args[0], holder, WorkReader(None), log=False, replaceable=False)

    patch(module.Trainer, "__init__", attach)


def _hook_lightning(module: ModuleType, holder: RunHolder) -> None:
    def attach(call: Call) -> Around:
        yield
        from steptare.lightning import SteptareCallback

        trainer = call.args[0]
        # Before those that save, where Lightning would have put it.
        trainer.callbacks.insert(
            len(trainer.callbacks) - len(trainer.checkpoint_callbacks), SteptareCallback._sharing(holder)
        )

    patch(module.Trainer, "__init__", attach)


def _hook_launcher(module: Any, command: list[str]) -> None:
    """Lightning starts the other ranks by running the script again; they are measured too."""
    if hasattr(module, "_basic_subprocess_cmd"):
        module._basic_subprocess_cmd = lambda: [*command, *sys.argv[1:]]


def _hook_spawner(module: ModuleType, holder: ScriptRun) -> None:
    def hand_over(call: Call) -> Around:
        holder.leave_to_workers()
        yield

    patch(module._MultiProcessingLauncher, "launch", hand_over)


def _hook_torch(torch: Any, loops: PlainLoops) -> None:
    loops.clues = clues = TorchClues(torch)
    _hook_loader(torch.utils.data.DataLoader, loops)
    patch(torch.serialization, "save", loops.saving)
    torch.save = torch.serialization.save

    @functools.cache
    def watch_updates() -> None:
        # Not before: this imports dynamo, as making an optimiser does anyway. Traced into a compiled optimiser's
        # graph, the hook would run only once.
        hook = torch.compiler.disable(lambda optimizer, args, kwargs: loops.on_update(optimizer))
        sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(hook)

    def note_optimizer(call: Call) -> Around:
        yield
        watch_updates()
        clues.add_optimizer(call.args[0])
        loops.on_optimizer()

    patch(torch.optim.Optimizer, "__init__", note_optimizer)


def _hook_distributed_saves(module: ModuleType, loops: PlainLoops) -> None:
    for name in ("save", "async_save"):
        patch(module, name, loops.saving)


def _hook_accelerate(module: ModuleType, loops: PlainLoops) -> None:
    # These read one batch ahead of the loader inside them, so it is they that show where a step ends.
    for name in ("DataLoaderShard", "DataLoaderDispatcher"):
        _hook_loader(getattr(module, name), loops)


def _hook_loader(loader_class: Any, loops: PlainLoops) -> None:
    original = loader_class.__iter__

    @functools.wraps(original)
    def iterate(loader: Any) -> Any:
        if not loops.watching:
            return original(loader)
        feed = Feed(loader)
        iterator = call_within(functools.partial(loops.making, feed), original, loader)
        return _WatchedIterator(iterator, feed, loops)

    loader_class.__iter__ = iterate


class _WatchedIterator(StandIn):
    """A loader may keep its iterator, so only the end of this one shows that a `for` was left."""

    def __init__(self, iterator: Any, feed: Feed, loops: PlainLoops) -> None:
        super().__init__(iterator)
        vars(self).update(_feed=feed, _loops=loops, _fetching=functools.partial(loops.fetching, feed))

    def __iter__(self) -> "_WatchedIterator":
        return self

    def __next__(self) -> Any:
        return call_within(self._fetching, next, self._original)

    def __len__(self) -> int:
        return len(self._original)

    def __bool__(self) -> bool:
        return bool(self._original)

    def _finalize(self) -> None:
        if "_loops" in vars(self):
            self._loops.on_dropped(self._feed)

    __del__ = _core.finalizer
