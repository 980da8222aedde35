"""A network that can fail."""

import socket
from contextlib import suppress
from threading import Thread


class Link:
    """A loopback relay to the database, which can be cut."""

    def __init__(self, host, port):
        self._to, self._server, self._open = (host, port), socket.create_server(("127.0.0.1", 0)), []
        self.port, self.is_up = self._server.getsockname()[1], True
        Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self.is_up = False
        for each in self._open:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._open.append(self._server)
        self.cut()
        for each in self._open:
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._server.accept()[0]
                if not self.is_up:
                    near.close()
                    continue
                self._open += [near, far := socket.create_connection(self._to)]
                for pair in ((near, far), (far, near)):
                    Thread(target=self._carry, args=pair, daemon=True).start()

    def _carry(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
