"""Runs a script in this interpreter as `python SCRIPT` would."""

import builtins
import contextlib
import os
import pkgutil
import runpy
import sys
import types
from collections.abc import Iterator
from importlib.machinery import FrozenImporter, PathFinder, SourceFileLoader

from steptare import _folder_is_first
from steptare._process import lifetime

_OWN_FILES = os.path.dirname(os.path.dirname(__file__)) + os.sep
_RUNPY = runpy.run_path.__code__.co_filename


def name_of(script: str) -> str:
    return os.path.splitext(os.path.basename(os.path.abspath(script)))[0] or "run"


@contextlib.contextmanager
def without_own_folder() -> Iterator[None]:
    """For a late import of ours: `python -m` has put the working folder first, with the job's modules."""
    aside = [sys.path.pop(0)] if _folder_is_first else []
    try:
        yield
    finally:
        sys.path[:0] = aside


def run_as_main(target: str, *, as_module: bool) -> None:
    """Whatever the script raises passes through, so the interpreter ends as it would have: by status or by signal."""
    # Unlike with `runpy.run_path`, it stays `__main__` to the end: exit handlers and threads may still pickle.
    main = types.ModuleType("__main__")
    vars(main).update(__builtins__=builtins, **({"__annotations__": {}} if sys.version_info < (3, 14) else {}))
    # The interpreter imports `site` last. Whatever follows is here only because of us.
    names = list(sys.modules)
    ours = names[max(names.index(name) for name in ("__main__", "site") if name in names) + 1 :]
    sys.modules["__main__"] = main
    # `python -m` has put the working directory first on the path, unless it was told not to.
    try:
        if as_module:
            make_way_for_own_modules(ours, sys.path[:_folder_is_first])
            runpy._run_module_as_main(target)  # type: ignore[attr-defined]
        elif pkgutil.get_importer(target) is not None:
            sys.path[:_folder_is_first] = [os.path.abspath(target)]
            make_way_for_own_modules(ours, sys.path[:1])
            runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined]
        else:
            if _folder_is_first:
                sys.path[0] = os.path.dirname(os.path.realpath(target))
            make_way_for_own_modules(ours, sys.path[:_folder_is_first])
            main.__file__ = os.path.abspath(target)
            vars(main)["__cached__"] = None
            main.__loader__ = SourceFileLoader("__main__", main.__file__)
            with open(target, "rb") as file:
                source = file.read()
            exec(compile(source, main.__file__, "exec", dont_inherit=True), vars(main))
    except BaseException as error:
        lifetime.ending = error
        if not isinstance(error, SystemExit):
            _start_tracebacks_at_the_script()
        raise


def make_way_for_own_modules(loaded: list[str], folders: list[str]) -> None:
    """Forgets those of our imports, such as `html`, for which the job has a module of its own. We keep ours."""
    for name in loaded:
        package = name.partition(".")[0]
        if package == "steptare" or package in sys.builtin_module_names or FrozenImporter.find_spec(package):
            continue
        own = PathFinder.find_spec(package, folders)
        spec = getattr(sys.modules.get(package), "__spec__", None)
        # A bare folder is imported only if nothing else has its name.
        if own is not None and own.origin is not None and own.origin != getattr(spec, "origin", None):
            sys.modules.pop(name, None)


def _start_tracebacks_at_the_script() -> None:
    show = sys.excepthook

    def show_from_script(kind: type[BaseException], error: BaseException, trace: types.TracebackType | None) -> None:
        while trace is not None and trace.tb_frame.f_code.co_filename.startswith((_OWN_FILES, _RUNPY)):
            trace = trace.tb_next
        show(kind, error.with_traceback(trace), trace)

    sys.excepthook = show_from_script
