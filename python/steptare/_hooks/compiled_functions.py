"""Puts a tap on each function that torch.compile returns. This uses private parts of torch._dynamo."""

import functools
import gc
import inspect
import sys
from types import CodeType
from typing import Any

from steptare import _core
from steptare._hooks import imports
from steptare._hooks.taps import make_tap, take_up

_MODULE = "torch._dynamo.eval_frame"
_taps: list[_core.Tap] = []


def watch(tap: _core.Tap) -> None:
    _taps.append(tap)
    if (eval_frame := sys.modules.get(_MODULE)) is not None:
        # Those that were made before the run.
        inner = eval_frame._TorchDynamoContext.__call__.__code__.co_consts
        for holder in gc.get_referrers(*(each for each in inner if isinstance(each, CodeType))):
            if inspect.isfunction(holder) and "_torchdynamo_orig_callable" in vars(holder):
                tap.attach(holder)
    imports.when_imported(_MODULE, _watch_compiling)


def _attach(token: object, compiled: object, error: object) -> None:
    if inspect.isfunction(compiled):
        for tap in _taps:
            tap.attach(compiled)


@functools.cache
def _watch_compiling(eval_frame: Any) -> None:
    make_tap(take_up, _attach, eval_frame._TorchDynamoContext.__call__)
