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
        self._store = store
        self._prefix = httpx.URL(self._store.api.url).raw_path.decode().rstrip("/")

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        request.read()
        if not (call := self._call(request)):
            return self._heeded(self.ungoverned.handle_request(request))

        def send() -> Reply:
            response = self.ungoverned.handle_request(request)
            self._store.api.heed(response)
            try:
                return _reply(response, b"".join(response.stream))
            finally:
                response.close()

        return _response(forward(self.governor.store_set, call, send))

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        await request.aread()
        if not (call := self._call(request)):
            return self._heeded(await self.ungoverned.handle_async_request(request))

        async def send() -> Reply:
            response = await self.ungoverned.handle_async_request(request)
            self._store.api.heed(response)
            try:
                return _reply(response, b"".join([chunk async for chunk in response.stream]))
            finally:
                await response.aclose()

        return _response(await aforward(self.governor.store_set, call, send))

    def close(self) -> None:
        self.ungoverned.close()

    async def aclose(self) -> None:
        await self.ungoverned.aclose()

    def _heeded(self, response: httpx.Response) -> httpx.Response:
        self._store.api.heed(response)
        return response

    def _call(self, request: httpx.Request) -> Call | None:
        path, _, query = request.url.raw_path.decode().partition("?")
        try:
            return self._store.call(
                Request(
                    request.method, path.removeprefix(self._prefix), query, request.headers, request.content
                )
            )
        except UnreadableRequest as error:
            raise InvalidInputError(str(error)) from None


def _reply(response: httpx.Response, body: bytes) -> Reply:
    return Reply(response.status_code, response.headers.raw, body)


def _response(reply: Reply) -> httpx.Response:
    return httpx.Response(reply.status, headers=reply.headers, stream=httpx.ByteStream(reply.body))
