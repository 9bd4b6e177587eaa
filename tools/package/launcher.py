"""Starts the `steptare` command. The program lives inside the package, where it finds its libraries."""

import os
import signal
import sys


def main() -> None:
    # Python ignores these, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    # `bench` and `run` come back to the Python that the command was installed for.
    if not os.environ.get("STEPTARE_PYTHON"):
        os.environ["STEPTARE_PYTHON"] = sys.executable
    os.execv(os.path.join(os.path.dirname(__file__), "bin", "steptare"), ["steptare", *sys.argv[1:]])
