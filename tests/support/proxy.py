"""A TCP proxy between a client and our emulator, for the faults of a network."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Proxy:
    def __init__(self, url):
        self.target = ("127.0.0.1", urlsplit(url).port)
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self.refusing = False
        self.refused = 0
        self.to_server = self.to_client = lambda data: data
        """Each gives the bytes to pass on, or None to cut the connection."""
        self._pairs = []
        self._frozen = set()
        self._admitting = threading.Lock()
        """So that a connection which has been let in is not missed by a cut or a freeze."""
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._accepting.start()

    def freeze(self):
        """The connections that are open now stay so, but nothing crosses them, not even their closing."""
        with self._admitting:
            self._frozen |= set(self._pairs)

    def cut(self, *, frozen_too=True):
        with self._admitting:
            pairs = [pair for pair in self._pairs if frozen_too or pair not in self._frozen]
        for pair in pairs:
            self._shut(pair)

    def close(self):
        self.refusing = None
        socket.create_connection(self.listener.getsockname()).close()
        self._accepting.join()
        self.listener.close()
        self.cut()
        for pair in self._pairs:
            for end in pair:
                end.close()

    def _accept(self):
        while True:
            client, _ = self.listener.accept()
            with self._admitting:
                if self.refusing is not False:
                    self.refused += 1  # before the client can know
                    client.close()
                    if self.refusing is None:
                        return
                    continue
                pair = (client, socket.create_connection(self.target))
                self._pairs.append(pair)
            for source, sink, direction in ((*pair, "to_server"), (*pair[::-1], "to_client")):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._pump, args=(pair, source, sink, direction), daemon=True).start()

    def _pump(self, pair, source, sink, direction):
        with suppress(OSError):
            while data := source.recv(65536):
                if pair not in self._frozen:
                    if (data := getattr(self, direction)(data)) is None:
                        break
                    sink.sendall(data)
        if pair not in self._frozen:
            self._shut(pair)

    @staticmethod
    def _shut(pair):
        for end in pair:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
