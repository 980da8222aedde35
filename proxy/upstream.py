"""The event loop's connections to one store. They send a write once, and keep no cookie.

They go through the proxy that Quietus's blocking calls would use. aiohttp's own reading of the environment
is left off, since it would add credentials from `.netrc` to a caller's request.
"""

import asyncio
import copy
import json
import ssl
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any

import aiohttp
import httpx
from yarl import URL

from ..adapters.http.api import TIMEOUT, Api, answer_in, json_bytes
from ..adapters.http.own_clients import proxy_for
from ..adapters.http.store import RoutedStore
from ..adapters.internals import unsupported

NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)
FAULTS = (aiohttp.ClientError, TimeoutError)

_NOT_ADDED = ("accept", "accept-encoding", "user-agent", "content-type")
_IDLE_SECONDS = 2  # Below any usual server's, so that a write seldom meets a connection as it closes.
_AS_HTTPX: dict[type[Exception] | tuple[type[Exception], ...], type[httpx.TransportError]] = {
    aiohttp.ConnectionTimeoutError: httpx.ConnectTimeout,
    aiohttp.ClientConnectorError: httpx.ConnectError,
    aiohttp.ClientHttpProxyError: httpx.ProxyError,
    TimeoutError: httpx.ReadTimeout,
    OSError: httpx.ReadError,
    FAULTS: httpx.RemoteProtocolError,
}


def _new_session(
    seconds: float, proxy: str | None = None, certificates: ssl.SSLContext | None = None, *, once: bool
) -> aiohttp.ClientSession:
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS, ssl=certificates or True),
        timeout=aiohttp.ClientTimeout(sock_connect=seconds, sock_read=seconds),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=_NOT_ADDED,
        proxy=proxy,
    )
    with suppress(AttributeError):  # `require_single_sending` says whether this has its effect.
        session._retry_connection = not once  # aiohttp would send a PUT or a DELETE again.
    return session


async def require_single_sending() -> None:
    """Raise `UnsupportedStore` if aiohttp repeats a write whose connection is lost.

    Only a private attribute prevents that, so it is tried: a listener of our own on loopback answers a GET,
    and then hangs up on a DELETE over the same connection.
    """
    deletes = 0

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        nonlocal deletes
        with closing(writer), suppress(EOFError, OSError):
            while (head := await reader.readuntil(b"\r\n\r\n")).startswith(b"GET"):
                writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")
            deletes += head.startswith(b"DELETE")

    with closing(await asyncio.start_server(answer, "127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        async with _new_session(TIMEOUT, once=True) as session:
            for method in ("GET", "DELETE"):
                with suppress(*FAULTS):
                    async with session.request(method, url) as response:
                        await response.read()
    if deletes != 1:
        raise unsupported("aiohttp", f"sent one write {deletes} times, and Quietus must send each write once")


class Upstream:
    def __init__(self, url: str, seconds: float, *, own_calls: bool = False) -> None:
        """`own_calls` trusts the certificates that Quietus's blocking calls trust."""
        self._proxy, self._seconds = proxy_for(url), seconds
        self._certificates = httpx.create_ssl_context() if own_calls and url.startswith("https") else None
        self._sessions: dict[bool, aiohttp.ClientSession] = {}

    def session(self, *, once: bool) -> aiohttp.ClientSession:
        """Return the session for requests that are sent only `once`, or for those that may be repeated."""
        if once not in self._sessions:
            self._sessions[once] = _new_session(self._seconds, self._proxy, self._certificates, once=once)
        return self._sessions[once]

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()


class LoopApi:
    """Stands in for a store's `Api` on the event loop, with the same requests, answers and errors."""

    def __init__(self, api: Api) -> None:
        self._api, self.upstream = api, Upstream(api.url, TIMEOUT, own_calls=True)
        self._urls: dict[str, URL] = {}

    @staticmethod
    def suits(store: RoutedStore) -> bool:
        """Return whether the store's `add` and `search` can be sent this way. Only httpx speaks SOCKS."""
        by_http = (proxy_for(store.api.url) or "http").startswith("http")
        return store.adds_in_one_request and store.api.is_own and by_http and "@" not in store.api.url

    def under(self, store: RoutedStore) -> RoutedStore:
        """Return a copy of the store whose `add` and `search` return awaitables."""
        twin: Any = copy.copy(store)
        twin.api = self
        return twin  # type: ignore[no-any-return]

    async def __call__(self, line: str, *, body: Mapping[str, Any]) -> Any:
        method, _, path = line.partition(" ")
        if path not in self._urls:
            self._urls[path] = URL(str(httpx.URL(self._api.url + path)), encoded=True)
        headers = {"content-type": "application/json", **self._api.request_headers()}
        try:
            async with self.upstream.session(once=True).request(
                method, self._urls[path], headers=headers, data=json_bytes(body), allow_redirects=False
            ) as response:
                content = await response.read()
        except FAULTS as error:
            raise next(ours for kind, ours in _AS_HTTPX.items() if isinstance(error, kind))("") from None
        if response.status == 200 and content and "content-encoding" not in response.headers:
            return json.loads(content)
        request = httpx.Request(method, self._api.url + path)
        return answer_in(
            httpx.Response(response.status, headers=response.raw_headers, content=content, request=request)
        )
