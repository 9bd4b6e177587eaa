"""Closes all that it inherited, opens files and sockets of its own, and forks."""

import os
import socket
import time

from harness import loop

time.sleep(0.3)
os.closerange(3, 256)
pairs = [socket.socketpair() for _ in range(4)]
files = [open(f"own{number}", "w+b", buffering=0) for number in range(4)]  # noqa: SIM115
for _ in loop(range(4)):
    time.sleep(1)
    if (child := os.fork()) == 0:
        for (one, _), file in zip(pairs, files, strict=True):
            one.send(b"c")
            file.write(b"c")
        os._exit(0)
    print(os.waitpid(child, 0)[1])
print([other.recv(99) for _, other in pairs], [os.pread(file.fileno(), 99, 0) for file in files])
