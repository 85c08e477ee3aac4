"""Joins standard input and output to a tool server on loopback. It runs as a script, on the standard library alone."""

import os
import socket
import sys
import threading


def forward(server: socket.socket) -> None:
    try:
        while data := os.read(0, 65536):
            server.sendall(data)
    finally:
        server.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    server = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server.sendall(os.environ["RELAYLAB_TOOLS_TOKEN"].encode())
    threading.Thread(target=forward, args=[server], daemon=True).start()
    while received := server.recv(65536):
        sys.stdout.buffer.write(received)
        sys.stdout.buffer.flush()
