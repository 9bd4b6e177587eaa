"""Runs any program as a child, in such a way that neither it nor its caller can tell.

The child has our terminal, streams and process group. So it gets by itself what a terminal or a scheduler sends to the
whole job, and only a signal that was sent to this process alone is passed on. A witness in the same group tells which.
"""

import contextlib
import errno
import os
import resource
import signal
import sys

from steptare._process.threads import FAULTS

_STOPS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_AWAITED = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, *FAULTS}
_FROM_THE_KERNEL = 0x80

# It is asked about one signal in each line, and says whether it has had it too. If we are killed, so is the child.
_WITNESS = """
import os, sys, _signal as signal
child = int(input())
try:
    for line in sys.stdin: os.write(1, b"y" if signal.sigtimedwait([int(line)], 0.05) else b"n")
finally:
    os.kill(child, signal.SIGKILL)
"""


class _Witness:
    def __init__(self, command: list[str]) -> None:
        (questions, self._questions), (self._answers, answers) = os.pipe(), os.pipe()
        streams = [(os.POSIX_SPAWN_DUP2, questions, 0), (os.POSIX_SPAWN_DUP2, answers, 1)]
        # With the command's words among its own, `pkill -f` finds it whenever it finds the child.
        words = [sys.executable, "-I", "-S", "-c", _WITNESS, *command]
        quiet = (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0)
        self._process = os.posix_spawn(words[0], words, os.environ, file_actions=[*streams, quiet])
        os.close(questions)
        os.close(answers)

    def tell(self, number: int) -> None:
        with contextlib.suppress(OSError):
            os.write(self._questions, b"%d\n" % number)

    def has_had(self, number: int) -> bool:
        self.tell(number)
        return os.read(self._answers, 1) == b"y"

    def end(self) -> None:
        with contextlib.suppress(OSError):
            os.kill(self._process, signal.SIGKILL)
            os.waitpid(self._process, 0)


def run_program(path: str, command: list[str]) -> int:
    """Gives its status, or its signal as a negative number. Raises OSError if it cannot be started."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    witness = _Witness(command)
    try:
        child = _spawn(path, command, mask)
        witness.tell(child)
        return _wait(child, witness)
    finally:
        witness.end()


def _spawn(path: str, command: list[str], mask: set[int]) -> int:
    try:
        # Python ignores these two.
        return os.posix_spawn(path, command, os.environ, setsigmask=mask, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))
    except OSError as error:
        if error.errno != errno.ENOEXEC or path == "/bin/sh":
            raise
        return _spawn("/bin/sh", ["sh", path, *command[1:]], mask)


def _wait(child: int, witness: _Witness) -> int:
    stop, is_stopped = None, False
    while True:
        sent = signal.sigwaitinfo(_AWAITED)
        number = sent.si_signo
        if number != signal.SIGCHLD:
            stop = number if number in _STOPS else None if number == signal.SIGCONT else stop
            # A terminal sends to the whole group, but for its hang-up.
            from_terminal = sent.si_code == _FROM_THE_KERNEL and number in (signal.SIGINT, signal.SIGQUIT, *_STOPS)
            has_it = witness.has_had(number) or from_terminal
            if sent.si_pid != child and not (has_it and os.getpgid(child) == os.getpgrp()):
                os.kill(child, number)
        # As a container's first process, this one also inherits orphans.
        while (changed := os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED))[0]:
            if changed[0] == child:
                if os.WIFEXITED(changed[1]) or os.WIFSIGNALED(changed[1]):
                    return os.waitstatus_to_exitcode(changed[1])
                is_stopped = os.WIFSTOPPED(changed[1])
        if stop is not None and is_stopped:
            _take(stop)
            signal.pthread_sigmask(signal.SIG_BLOCK, [stop])
            stop = None


def _take(number: int) -> None:
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])


def end_as(status: int) -> int:
    """Dies of the child's signal, with no core file beside the child's. Else it gives the exit status."""
    if status >= 0:
        return status
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _take(-status)
    return 128 - status
