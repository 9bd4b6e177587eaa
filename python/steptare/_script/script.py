"""Runs a script in this interpreter as `python SCRIPT` would."""

import builtins
import importlib.machinery
import os
import pkgutil
import runpy
import sys
import types

from steptare._process import lifetime

_OWN_FILES = os.path.dirname(os.path.dirname(__file__)) + os.sep


def run_as_main(target: str, arguments: list[str], *, as_module: bool) -> None:
    """Whatever the script raises passes through, so the interpreter ends as it would have: by status or by signal."""
    sys.argv = [target, *arguments]
    # Unlike with `runpy.run_path`, it stays `__main__` to the end: exit handlers and threads may still pickle.
    main = types.ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    sys.modules["__main__"] = main
    try:
        if as_module:
            runpy._run_module_as_main(target)  # type: ignore[attr-defined]
        elif pkgutil.get_importer(target) is not None:
            _put_first_on_path(os.path.abspath(target), always=True)
            runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined]
        else:
            _put_first_on_path(os.path.dirname(os.path.realpath(target)), always=False)
            main.__file__ = os.path.abspath(target)
            main.__loader__ = importlib.machinery.SourceFileLoader("__main__", main.__file__)
            with open(target, "rb") as file:
                source = file.read()
            exec(compile(source, main.__file__, "exec", dont_inherit=True), vars(main))
    except BaseException as error:
        lifetime.ending = error
        if not isinstance(error, SystemExit):
            _start_tracebacks_at_the_script()
        raise


def _put_first_on_path(folder: str, *, always: bool) -> None:
    # `python -m` has put the working directory there, unless it was told not to.
    if not sys.flags.safe_path:
        sys.path[0] = folder
    elif always:
        sys.path.insert(0, folder)


def _start_tracebacks_at_the_script() -> None:
    show = sys.excepthook

    def show_from_script(kind: type[BaseException], error: BaseException, trace: types.TracebackType | None) -> None:
        while trace is not None and trace.tb_frame.f_code.co_filename.startswith((_OWN_FILES, "<frozen runpy>")):
            trace = trace.tb_next
        show(kind, error.with_traceback(trace), trace)

    sys.excepthook = show_from_script
