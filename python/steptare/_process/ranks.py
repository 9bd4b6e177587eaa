"""Serves a run's requests for the ranks' store through torch.distributed.

No C++ thread of ours takes the GIL, so the exporter asks over a socket, and a Python thread answers.
trainer/ranks/include/steptare/socket_store.h describes the messages.
"""

from __future__ import annotations

import atexit
import contextlib
import datetime
import importlib
import os
import select
import socket
import struct
import sys
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from steptare import _arguments
from steptare._process import lifetime, threads

_LENGTH = struct.Struct("=I")
_TIMEOUT_SECONDS = 5
_ON = ("1", "true", "yes", "on")

# Each relay's end of its link, and what waits for its thread.
_relays: dict[_Link, Callable[[float], object]] = {}


class Store(Protocol):
    """A torch.distributed.Store, for type checkers where torch is not installed."""

    def multi_get(self, keys: list[str], /) -> list[bytes]: ...


class _NotReady(Exception):
    pass


class _Link(socket.socket):
    """The job may close it, and get its number for a file of its own. It is then given up, and never closed."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(fileno=descriptor)
        self.settimeout(None)  # Whatever socket.setdefaulttimeout says.
        self._opened = os.fstat(descriptor)

    def checked(self) -> socket.socket:
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(self.fileno()), self._opened):
                return self
        self.detach()
        return self


class _JobStore:
    """The job's store: the one given, or that of torchrun's agent, or that of the default process group."""

    def __init__(self, dist: Any, given: Any) -> None:
        self._dist = dist
        self._address: tuple[str, int] | None = None
        # Kept even where we connect anew: it may be the server, which would end with the process group.
        self._found: Any = None
        self._client: Any = None
        self._made: set[str] = set()
        if given is not None:
            self._adopt(given)
        elif os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
            self._address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])

    def find(self) -> bool:
        """Returns whether it is known yet where the store is."""
        if self._dist is None:
            torch, dist = sys.modules.get("torch"), sys.modules.get("torch.distributed")
            if not torch or not dist or getattr(torch.__spec__, "_initializing", False) or not hasattr(dist, "group"):
                return False
            self._dist = dist
        if self._address is None and self._found is None:
            world = self._dist.group.WORLD
            if world is not None:
                store = world.get_group_store()
                while isinstance(store, self._dist.PrefixStore):
                    store = store.underlying_store
                self._adopt(store)
        return self._address is not None or self._found is not None

    def answer(self, verb: bytes, arguments: list[bytes]) -> list[bytes]:
        try:
            store = self._connect()
            if verb == b"set":
                store.set(arguments[0].decode(), arguments[1])
                return [b"ok"]
            keys = [key.decode() for key in arguments]
            # Reading waits for a key that is not there. Appending nothing makes one, and harms none.
            for key in set(keys) - self._made:
                store.append(key, "")
            self._made.update(keys)
            return [b"ok", *store.multi_get(keys)]
        except Exception as error:
            self._client = None
            self._made.clear()
            why = str(error).partition("\n")[0] or type(error).__name__
            return [b"not_ready" if isinstance(error, _NotReady) else b"error", why.encode(errors="replace")]

    def _adopt(self, store: Any) -> None:
        self._found = store
        if isinstance(store, self._dist.TCPStore):
            self._address = store.host, store.port

    def _connect(self) -> Any:
        if not self.find():
            raise _NotReady("there is no store: call init_process_group, or give merge_ranks a torch.distributed.Store")
        if self._client is None:
            # A connection of our own, since one serves one call at a time and the loop may be using the job's.
            self._client = self._found.clone() if self._address is None else self._tcp_client(*self._address)
        return self._client

    def _tcp_client(self, host: str, port: int) -> Any:
        # c10d answers a refused connection with retries and pages of messages, so we ask first.
        try:
            socket.create_connection((host, port), _TIMEOUT_SECONDS).close()
        except OSError as error:
            raise _NotReady(f"the store at {host}, port {port}: {error}") from None
        timeout = datetime.timedelta(seconds=_TIMEOUT_SECONDS)
        return self._dist.TCPStore(host, port, is_master=False, timeout=timeout, wait_for_workers=False)


def _sized(part: bytes) -> bytes:
    return _LENGTH.pack(len(part)) + part


def _parts(message: bytes) -> Iterator[bytes]:
    end = 0
    while end < len(message):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(message, end)[0]
        yield message[start:end]


def _receive(link: _Link, size: int) -> bytes:
    received = bytearray()
    while len(received) < size:
        if not (more := link.checked().recv(size - len(received))):
            raise EOFError
        received += more
    return bytes(received)


def _relay(link: _Link, store: _JobStore) -> None:
    requests = select.poll()
    requests.register(link, select.POLLIN)
    try:
        with contextlib.suppress(EOFError, OSError):
            while True:
                # A process group may come and go between two requests. A fault shows in the next answer.
                with contextlib.suppress(Exception):
                    while not store.find() and not requests.poll(50):
                        pass
                (size,) = _LENGTH.unpack(_receive(link, _LENGTH.size))
                verb, *arguments = _parts(_receive(link, size))
                link.checked().sendall(_sized(b"".join(map(_sized, store.answer(verb, arguments)))))
    finally:
        link.checked().close()


@atexit.register
def _end_relays() -> None:
    if any(link.fileno() >= 0 for link in _relays):
        lifetime.finish_all()  # Their last reports need the relays.
    # A thread that comes back from torch while the interpreter shuts down can abort the process.
    for link, join in list(_relays.items()):
        with contextlib.suppress(OSError):
            link.checked().shutdown(socket.SHUT_RDWR)
        join(1)


os.register_at_fork(after_in_child=_relays.clear)


def check(merge_ranks: object) -> None:
    # A store cannot have been made without importing torch.distributed.
    store = getattr(sys.modules.get("torch.distributed"), "Store", bool)
    if merge_ranks is not None and not isinstance(merge_ranks, bool | store):
        raise _arguments.wrong_type("merge_ranks", merge_ranks, "True, False or a torch.distributed.Store")


def start(merge_ranks: object, world_size: int) -> dict[str, object]:
    """Returns the exporters' options. `store_socket` is a descriptor, now the caller's, served until it is closed."""
    variable = os.environ.get("STEPTARE_MERGE_RANKS", "").lower()
    options: dict[str, object] = {} if merge_ranks is None else {"merge_ranks": merge_ranks is not False}
    if world_size > 1 and merge_ranks is None and not variable:
        # Nobody asked for it, so it waits for the job to import torch.distributed.
        options["store_socket"] = _serve(_JobStore(None, None))
    elif world_size > 1 and options.get("merge_ranks", variable in _ON):
        options["store_socket"] = _serve(_store(None if merge_ranks is True else merge_ranks))
    return options


def _store(given: object) -> _JobStore:
    try:
        dist = importlib.import_module("torch.distributed")
    except ImportError as error:
        raise ImportError("merge_ranks needs torch.distributed: install torch, or merge logs afterwards") from error
    if not dist.is_available():
        raise ImportError("merge_ranks needs torch.distributed, which this build of torch lacks")
    return _JobStore(dist, given)


def _serve(store: _JobStore) -> int:
    store.find()
    ours, theirs = socket.socketpair()
    link = _Link(ours.detach())
    for ended in [each for each in _relays if each.fileno() < 0]:
        del _relays[ended]
    _relays[link] = threads.start(lambda: _relay(link, store))
    return theirs.detach()
