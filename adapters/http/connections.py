"""Copies of an SDK's httpx client that keep its certificates and proxies."""

import copy
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Any, TypeVar

import httpx

from ..internals import require_attributes

Client = TypeVar("Client", httpx.Client, httpx.AsyncClient)


def require_known_layout(client: httpx.Client | httpx.AsyncClient) -> None:
    """Raise `UnsupportedStore` unless the client has the private attributes that this module replaces."""
    require_attributes("httpx", client, "_transport", "_mounts.items", to="see each write")
    for transport in (client._transport, *client._mounts.values()):
        if type(transport) is httpx.AsyncHTTPTransport:
            pooled = ("_pool._connections", "_pool._requests")
            require_attributes("httpx", transport, "_pool", to="connect from another event loop")
            require_attributes("httpcore", transport, *pooled, to="connect from another event loop")


def with_transports(client: Client, change: Callable[[Any], Any]) -> Client:
    """Return a copy of a client with each transport changed. The original may be shared with other code.

    The mounts are changed too, because a proxy variable routes requests through one, past the main
    transport.
    """
    changed = copy.copy(client)
    changed._transport = change(client._transport)
    changed._mounts = {pattern: mount and change(mount) for pattern, mount in client._mounts.items()}
    return changed


async def send_on_new_connection(client: httpx.AsyncClient, request: httpx.Request) -> httpx.Response:
    """Send a request on a new connection, because pooled ones work only on the loop that made them."""

    def with_empty_pool(transport: Any) -> Any:
        if not isinstance(transport, httpx.AsyncHTTPTransport):
            request.headers["connection"] = "close"  # Leave no connection in a pool that it may hide.
            return transport
        apart = copy.copy(transport)
        apart._pool = pool = copy.copy(transport._pool)
        pool._connections, pool._requests = [], []
        pools.push_async_callback(pool.aclose)
        return apart

    async with AsyncExitStack() as pools:
        return await with_transports(client, with_empty_pool).send(request, follow_redirects=False)
