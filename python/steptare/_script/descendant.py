"""A Python process below `steptare run`. It makes a run once it trains, and leaves the last word to the command."""

import atexit
import os
import sys

from steptare import _core
from steptare._hooks.faults import guarded
from steptare._process import lifetime
from steptare._script import environment
from steptare._script.script import name_of
from steptare._script.script_hooks import install_hooks
from steptare._script.script_run import ScriptRun
from steptare._script.starter import Starter


@guarded
def begin() -> None:
    command = environment.above()
    _core.set_command_mark(command.mark)
    if environment.is_claimed(sys.orig_argv):
        return
    options, per_step = environment.handed_down()
    options = {"name": _own_name(), **options, "log_dir": command.folder}
    holder = ScriptRun(options, per_step, Starter(options, command.folder, command.mark))
    holder.take_process()
    install_hooks()
    atexit.register(holder.finish)
    # A forked worker runs no exit handlers but those of `multiprocessing`.
    if (util := sys.modules.get("multiprocessing.util")) and util.process.parent_process() is not None:
        util.Finalize(None, holder.finish, exitpriority=0)
    for finder in sys.meta_path:
        if type(finder).__name__ == "_SteptareFinder" and (start := vars(finder)["start"])[0] == os.getpid():
            lifetime.unbooked_since = start[1]


def _own_name() -> str:
    """As `steptare run` names a script or a module."""
    if sys.argv[0] == "-m":  # While the module's packages are imported.
        return sys.orig_argv[-len(sys.argv)].removeprefix("-m")
    module = getattr(getattr(sys.modules["__main__"], "__spec__", None), "name", "__main__")
    if module != "__main__":
        return module.removesuffix(".__main__")
    return "python" if sys.argv[0] in ("", "-", "-c") else name_of(sys.argv[0])
