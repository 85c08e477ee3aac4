"""Joins standard input and output to a node's tool server. It runs as a script, on the standard library alone."""

import os
import socket
import sys
import threading


def forward(node: socket.socket) -> None:
    try:
        while data := os.read(0, 65536):
            node.sendall(data)
    finally:
        node.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    node = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
    node.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    node.sendall(os.environ["RELAYLAB_TOOLS_TOKEN"].encode())
    threading.Thread(target=forward, args=[node], daemon=True).start()
    while received := node.recv(65536):
        sys.stdout.buffer.write(received)
        sys.stdout.buffer.flush()
