"""Inference for a run that a program or a notebook asks it for, with no `steptare run` around."""

from typing import Any

from steptare._process import lifetime
from steptare._run import Run, _detached
from steptare._script.observer import observer
from steptare._script.script_hooks import watch_frameworks, watch_plain_loops
from steptare._script.script_run import ScriptRun
from steptare._script.starter import Starter


class _AskedFor(ScriptRun):
    """It never makes a run. Outside one, a framework's hooks report to nobody."""

    takes_every_run = False

    def make_way(self, name: str, options: dict[str, Any]) -> tuple[str, dict[str, Any], dict[str, Any]]:
        observer.catch_up(last=True)
        return name, options, {}

    def _make(self, **options: Any) -> Run:
        return _detached("run")


def install() -> None:
    if lifetime.script is None:
        lifetime.script = _AskedFor({"name": "run"}, {}, Starter({}))
        watch_plain_loops()
        watch_frameworks()
