"""Governing a hosted store's SDK at its httpx transport, with the route table that the sidecar uses.

So every sub-client and raw-response twin is covered. A refusal is no httpx error: it reaches the
caller as it is, and no SDK retries it.
"""

from collections.abc import Sequence
from typing import Any

import httpx

from ..adapters.calls import Call
from ..adapters.http.connections import with_transports
from ..adapters.http.messages import Reply, Request, UnreadableRequest
from ..adapters.http.sdk import Slot
from ..adapters.http.store import RoutedStore
from ..governance import Governor, InvalidInputError
from ..governance.intercept import aforward, forward
from ..governance.restriction.http_read import HttpRead
from ..governance.restriction.read_path import ReadPath


def govern_transport(slots: Sequence[Slot], governor: Governor) -> None:
    client = with_transports(slots[0].get(), lambda transport: GovernedTransport(transport, governor))
    for slot in slots:
        setattr(slot.holder, slot.name, client)


def governor_under(slots: Sequence[Slot]) -> Governor | None:
    transport = slots[0].get()._transport
    return transport.governor if isinstance(transport, GovernedTransport) else None


class GovernedTransport(httpx.BaseTransport, httpx.AsyncBaseTransport):
    def __init__(self, transport: Any, governor: Governor) -> None:
        self.ungoverned = getattr(transport, "ungoverned", transport)
        self.governor, store = governor, governor.store_set.adapter
        assert isinstance(store, RoutedStore)
        self._store, self._reads = store, ReadPath(governor.store_set)
        self._prefix = httpx.URL(self._store.api.url).raw_path.decode().rstrip("/")

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        request.read()
        asked = self._parsed(request)

        def send() -> httpx.Response:
            return self._heeded(self.ungoverned.handle_request(request))

        if call := self._call(asked):
            return _response(forward(self.governor.store_set, call, lambda: _whole(send())))
        read = HttpRead(self._reads, self._store, asked)
        read.begin()
        response = send()
        return _response(read.finish(_whole(response))) if read.needs_answer() else response

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        await request.aread()
        asked = self._parsed(request)

        async def send() -> httpx.Response:
            return self._heeded(await self.ungoverned.handle_async_request(request))

        async def send_write() -> Reply:
            return await _awhole(await send())

        if call := self._call(asked):
            return _response(await aforward(self.governor.store_set, call, send_write))
        read = HttpRead(self._reads, self._store, asked)
        await read.abegin()
        response = await send()
        return _response(await read.afinish(await _awhole(response))) if read.needs_answer() else response

    def close(self) -> None:
        self.ungoverned.close()

    async def aclose(self) -> None:
        await self.ungoverned.aclose()

    def _heeded(self, response: httpx.Response) -> httpx.Response:
        self._store.api.heed(response)
        return response

    def _parsed(self, request: httpx.Request) -> Request:
        path, _, query = request.url.raw_path.decode().partition("?")
        return Request(
            request.method, path.removeprefix(self._prefix), query, request.headers, request.content
        )

    def _call(self, request: Request) -> Call | None:
        try:
            return self._store.call(request)
        except UnreadableRequest as error:
            raise InvalidInputError(str(error)) from None


def _whole(response: httpx.Response) -> Reply:
    assert isinstance(response.stream, httpx.SyncByteStream)
    try:
        return Reply(response.status_code, response.headers.raw, b"".join(response.stream))
    finally:
        response.close()


async def _awhole(response: httpx.Response) -> Reply:
    assert isinstance(response.stream, httpx.AsyncByteStream)
    try:
        body = b"".join([chunk async for chunk in response.stream])
        return Reply(response.status_code, response.headers.raw, body)
    finally:
        await response.aclose()


def _response(reply: Reply) -> httpx.Response:
    return httpx.Response(reply.status, headers=reply.headers, stream=httpx.ByteStream(reply.body))
