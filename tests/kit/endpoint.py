"""A loopback service that records what it is sent: a resolver, or a receiver of callbacks."""

import queue

from .loopback import Handler, Loopback


class _Handler(Handler):
    protocol_version = "HTTP/1.0"  # No connection outlives the service.

    def respond(self):
        body, status = self.body(), self.owner.status
        self.owner.calls.put((dict(self.headers), body))
        self.send(status, self.owner.answer, {"location": self.owner.url, **self.owner.headers})


def endpoint(status=200, answer=b""):
    server = Loopback(_Handler)
    server.status, server.answer, server.calls = status, answer, queue.Queue()
    server.headers = {}
    server.url += "/"
    return server
