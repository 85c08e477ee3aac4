"""The child process that runs patterns. A regex search cannot be interrupted, so an overrun ends the process.

It runs as a script and imports as little as it can, since it is started again after each overrun.

Arguments: a socket, a small shared file, and the CPU seconds allowed for one search. Each line on the socket is
`[text, patterns]`, and is answered with the positions of the patterns that were found. The shared file holds the
position of the search under way, which tells the parent whom to blame.
"""

import json
import mmap
import signal
import socket
import sys
from contextlib import suppress
from functools import lru_cache

import regress


def main(socket_fd: int, progress_fd: int, seconds: float) -> None:
    progress = memoryview(mmap.mmap(progress_fd, 4)).cast("i")
    compiled = lru_cache(maxsize=50_000)(regress.Regex)
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    with socket.socket(fileno=socket_fd) as parent, parent.makefile("rb") as requests:
        for line in requests:
            text, patterns = json.loads(line)
            found = []
            for position, pattern in enumerate(patterns):
                progress[0] = position
                signal.setitimer(signal.ITIMER_PROF, seconds)  # CPU time, so that a busy machine is not an overrun
                if compiled(pattern).find(text) is not None:
                    found.append(position)
            signal.setitimer(signal.ITIMER_PROF, 0)
            parent.sendall(json.dumps(found).encode() + b"\n")


if __name__ == "__main__":
    with suppress(ConnectionError):  # the emulator was killed
        main(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
