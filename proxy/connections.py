"""A caller's connection, which is closed if its headers take too long or never end.

uvicorn times only the silence after a response, and one byte stops that clock.
"""

import asyncio
import weakref
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from ..adapters.internals import require_attributes

MAX_HEADER_BYTES = 65_536
_HOOKS = ("on_message_begin", "on_headers_complete", "on_message_complete", "send_400_response")


class _Lingering:
    """A transport that stays open while a refused body arrives. A reset would lose the refusal."""

    def __init__(self, cycle: RequestResponseCycle) -> None:
        self._cycle, self._transport = weakref.proxy(cycle), cycle.transport

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def close(self) -> None:
        if self._cycle.more_body and self._cycle.response_complete and not self._transport.is_closing():
            self._transport.write_eof()
        else:
            self._transport.close()


def connection_class(header_timeout: float) -> type[asyncio.Protocol]:
    require_attributes("uvicorn", HttpToolsProtocol, *_HOOKS, to="limit a request's headers")

    class Connection(HttpToolsProtocol):
        _timer: asyncio.TimerHandle | None = None
        _header_bytes: int | None = None
        """How much has arrived since the read in which the unfinished headers began."""

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._start_timer()

        def connection_lost(self, exc: Exception | None) -> None:
            self._stop_timer()
            super().connection_lost(exc)

        def data_received(self, data: bytes) -> None:
            if self._header_bytes is not None:
                self._header_bytes += len(data)
            super().data_received(data)
            if (self._header_bytes or 0) > MAX_HEADER_BYTES and not self.transport.is_closing():
                self.send_400_response(f"Quietus: a request's headers are at most {MAX_HEADER_BYTES:,} bytes")
            elif self.cycle is None or self.cycle.response_complete:
                self._start_timer()  # This also ends a body that goes on arriving after its refusal.

        def on_message_begin(self) -> None:
            self._header_bytes = 0
            super().on_message_begin()

        def on_headers_complete(self) -> None:
            self._header_bytes = None
            self._stop_timer()
            super().on_headers_complete()
            # An older uvicorn notes `connection: close` only when it answers.
            if not (self.cycle.keep_alive and self.parser.should_keep_alive()):
                self.cycle.transport = _Lingering(self.cycle)  # type: ignore[assignment]

        def on_message_complete(self) -> None:
            super().on_message_complete()
            if self.cycle.response_complete and not self.cycle.keep_alive:
                self.transport.close()

        def _start_timer(self) -> None:
            self._timer = self._timer or self.loop.call_later(header_timeout, self.transport.close)

        def _stop_timer(self) -> None:
            if self._timer:
                self._timer.cancel()
                self._timer = None

    return Connection
