"""Reading a request's body within the limits, and answering, in plain ASGI."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, MutableMapping
from typing import Any

from ..adapters.http.messages import Reply, too_large
from .refusals import Refusal
from .settings import ServeSettings

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


_PIECE = 65_536


def require_declared_size(scope: Scope, limit: int) -> None:
    if any(name == b"content-length" and int(value) > limit for name, value in scope["headers"]):
        raise too_large(limit)


async def read_body(receive: Receive, limits: ServeSettings) -> bytes | None:
    """Return the request's body, or None if the caller disconnected before sending all of it."""
    limit, body, more = limits.max_body_bytes, bytearray(), True
    try:
        async with asyncio.timeout(limits.body_timeout):
            while more:
                message = await receive()
                if message["type"] != "http.request":
                    return None
                body += message.get("body", b"")
                more = message.get("more_body", False)
                if len(body) > limit:
                    raise too_large(limit)
    except TimeoutError:
        raise Refusal(408, "request_timed_out", "the request's body did not arrive in time") from None
    return bytes(body)


def replay(body: bytes, receive: Receive) -> Receive:
    """Return a `receive` that hands an application the body which was already read."""
    waiting: list[Message] = [{"type": "http.request", "body": body}]

    async def again() -> Message:
        return waiting.pop() if waiting else await receive()

    return again


def on_demand(receive: Receive, limits: ServeSettings) -> Receive:
    """Return a `receive` that reads the body only when it is asked to, and hands it on in pieces.

    Other requests get a turn between the pieces, since forms are parsed on the event loop.
    """

    async def messages() -> AsyncIterator[Message]:
        if (body := await read_body(receive, limits)) is not None:
            for start in range(0, len(body), _PIECE):
                yield {"type": "http.request", "body": body[start : start + _PIECE], "more_body": True}
                await asyncio.sleep(0)
            yield {"type": "http.request"}

    unread = messages()

    async def next_message() -> Message:
        return await anext(unread, None) or await receive()

    return next_message


async def answer(send: Send, reply: Reply) -> None:
    await send({"type": "http.response.start", "status": reply.status, "headers": reply.headers})
    await send({"type": "http.response.body", "body": reply.body})
