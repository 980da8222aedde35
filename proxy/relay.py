"""The reverse proxy: a request goes to the store as it came, and a write is recorded first.

It is plain ASGI over aiohttp, which is many times faster here than a framework. A write is sent
once, and runs to its end whether or not its caller stays. It carries the caller's credentials and
none of ours, and so does whatever we ask the store on its behalf.
"""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import partial

import aiohttp
from yarl import URL

from ..adapters.calls import Call, error_class
from ..adapters.http.messages import Reply, Request, UnreadableRequest
from ..adapters.http.store import RoutedStore
from ..governance import provenance
from ..governance.intercept import QUICK_SECONDS, InterceptedCall
from ..governance.stores.governed import GovernedStore
from ..governance.stores.store_set import StoreSet
from ..ledger import QuietusError
from .asgi import Scope, Send, answer
from .refusals import Refusal, refusal_for_vendor_route
from .settings import ServeSettings

Headers = list[tuple[bytes, bytes]]

_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer "
    b"transfer-encoding upgrade".split()
)
_DECLARING = (b"quietus-actor", b"quietus-source-ref", b"quietus-valid-from")
_LISTING = (b"quietus-tags", b"quietus-derives-from")
_OURS = frozenset({b"host", b"expect", b"content-length", b"quietus-token", *_DECLARING, *_LISTING})
_OUR_WORD = frozenset({b"quietus-receipt", b"quietus-verdict"})
_BODILESS = (204, 304)  # uvicorn would wait for as many bytes as their Content-Length says.
_NOT_ADDED = ("accept", "accept-encoding", "user-agent", "content-type")
_IDLE_SECONDS = 2  # Below any usual server's, so that a write seldom meets a connection as it closes.
_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
_UPSTREAM_FAULTS = (aiohttp.ClientError, TimeoutError)


class Relay:
    def __init__(
        self,
        stores: StoreSet,
        governed: GovernedStore,
        limits: ServeSettings,
        identify: Callable[[str], str],
    ) -> None:
        """`identify` names a token's holder, or raises. It may block."""
        assert isinstance(governed.store, RoutedStore)
        self._stores, self._governed, self._store = stores, governed, governed.store
        self._limits, self._identify = limits, identify
        self._upstream = URL(self._store.api.url)
        self._prefix = self._upstream.raw_path.rstrip("/")
        self._threads = ThreadPoolExecutor(256, "quietus-gate")
        self._sessions: dict[bool, aiohttp.ClientSession] = {}

    async def __call__(self, scope: Scope, body: bytes, send: Send) -> None:
        """Answer one request, and leave in `scope["quietus.route"]` a label that is safe to log."""
        scope["quietus.route"] = "read"
        try:
            request = self._request(scope, body)
            if call := self._store.call(request):
                scope["quietus.route"] = call.operation
                await answer(send, await self._write(scope, request, call))
            else:
                await self._stream(scope, request, send)
        except (QuietusError, UnreadableRequest, Refusal) as error:
            await answer(send, refusal_for_vendor_route(error))

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()
        self._threads.shutdown(wait=False)

    def _request(self, scope: Scope, body: bytes) -> Request:
        headers: dict[str, str] = {}
        for raw_name, raw_value in scope["headers"]:
            name, value = raw_name.decode("latin-1"), _header_text(raw_value)
            if name in headers and raw_name in _DECLARING:
                raise Refusal(400, "invalid_header", f"{name.title()} is given twice")
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        path, query = scope["raw_path"].decode("latin-1"), scope["query_string"].decode("latin-1")
        request = Request(scope["method"], path, query, headers, body, self._limits.max_body_bytes)
        if self._prefix and request.climbs_out():
            raise Refusal(400, "invalid_path", "this path leads out of the store's URL")
        if "content-encoding" in headers:
            _require_small_once_decompressed(request)
        return request

    async def _stream(self, scope: Scope, request: Request, send: Send) -> None:
        try:
            response = await self._send(scope, request, write=False)
        except _UPSTREAM_FAULTS as error:
            raise _upstream_failed(error) from None
        async with response:
            await send(
                {"type": "http.response.start", "status": response.status, "headers": self._back(response)}
            )
            with suppress(*_UPSTREAM_FAULTS):  # Left unfinished, the reply is cut off for the caller too.
                more = True
                while more:
                    chunk = await response.content.readany()
                    more = not response.content.at_eof()
                    await send({"type": "http.response.body", "body": chunk, "more_body": more})

    async def _write(self, scope: Scope, request: Request, call: Call) -> Reply:
        async def send() -> Reply:
            async with await self._send(scope, request, write=True) as response:
                return Reply(response.status, self._back(response), await response.read())

        admit = partial(copy_context().run, self._admit, request, call)  # So that its spans have a parent.
        admitted = await asyncio.get_running_loop().run_in_executor(self._threads, admit)
        admitted.write.never_sent = _NEVER_SENT
        try:
            reply: Reply = await admitted.write.asend_request(send)
        except _UPSTREAM_FAULTS as error:
            raise _upstream_failed(error) from None
        if receipt := await admitted.receipt(QUICK_SECONDS):
            reply.headers.append((b"quietus-receipt", receipt.certificate.certificate_id.encode()))
            reply.headers.append((b"quietus-verdict", receipt.verdict.encode()))
        return reply

    def _admit(self, request: Request, call: Call) -> InterceptedCall:
        token = request.headers.get("quietus-token")
        actor = None if token is None else self._identify(token)
        with provenance(
            actor=request.headers.get("quietus-actor"),
            source_ref=request.headers.get("quietus-source-ref"),
            valid_from=request.headers.get("quietus-valid-from"),
            tags=_items(request, "quietus-tags"),
            derives_from=_items(request, "quietus-derives-from"),
        ):
            return InterceptedCall(
                self._stores, self._governed, call, actor, self._store.as_caller(request.headers)
            )

    async def _send(self, scope: Scope, request: Request, *, write: bool) -> aiohttp.ClientResponse:
        url = URL.build(
            scheme=self._upstream.scheme,
            authority=self._upstream.raw_authority,
            path=self._prefix + "/" * (not request.path.startswith("/")) + request.path,
            query_string=request.query,
            encoded=True,
        )
        headers = [
            (name.decode("latin-1"), _header_text(value))
            for name, value in _end_to_end(scope["headers"])
            if name not in _OURS
        ]
        session = self._sessions.get(write) or self._open_session(write)
        return await session.request(
            request.method, url, headers=headers, data=request.body or None, allow_redirects=False
        )

    def _open_session(self, write: bool) -> aiohttp.ClientSession:
        seconds = self._limits.upstream_timeout
        session = self._sessions[write] = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            timeout=aiohttp.ClientTimeout(sock_connect=seconds, sock_read=seconds),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=_NOT_ADDED,
        )
        session._retry_connection = not write  # aiohttp would send a PUT or a DELETE again.
        return session

    def _back(self, response: aiohttp.ClientResponse) -> Headers:
        headers = _end_to_end((name.lower(), value) for name, value in response.raw_headers)
        return [
            (name, self._through_us(value) if name == b"location" else value)
            for name, value in headers
            if name not in _OUR_WORD and not (name == b"content-length" and response.status in _BODILESS)
        ]

    def _through_us(self, location: bytes) -> bytes:
        """Point a redirect at the relay: a caller that followed it to the store would write past the gate."""
        try:
            target = URL(location.decode("latin-1"), encoded=True)
            if target.absolute and not target.scheme:
                target = target.with_scheme(self._upstream.scheme)
            ports = {target.port, self._upstream.port}  # Behind TLS, a server often names the wrong scheme.
            elsewhere = target.absolute and (
                str(target.raw_host).lower() != self._upstream.raw_host
                or (len(ports) > 1 and ports != {80, 443})
            )
        except ValueError:
            return location
        if elsewhere or not target.raw_path.startswith(f"{self._prefix}/"):
            return location
        return (
            "/"
            + str(target.relative() if target.absolute else target).removeprefix(self._prefix).lstrip("/\\")
        ).encode("latin-1")


def _end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    listed = list(headers)
    named = {
        word.strip().lower() for name, value in listed if name == b"connection" for word in value.split(b",")
    }
    return [(name, value) for name, value in listed if name not in _HOP_BY_HOP and name not in named]


def _items(request: Request, header: str) -> list[str]:
    return [item for each in request.headers.get(header, "").split(",") if (item := each.strip())]


def _header_text(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:  # aiohttp would drop those bytes without a word.
        raise Refusal(400, "invalid_header", "a header's value must be ASCII or UTF-8") from None


def _require_small_once_decompressed(request: Request) -> None:
    try:
        request.plain_body()
    except UnreadableRequest as error:
        if error.status == 413:  # Any other fault matters only if it is a write.
            raise


def _upstream_failed(error: BaseException) -> Refusal:
    if isinstance(error, TimeoutError):
        return Refusal(504, "store_timed_out", "the store did not answer in time")
    return Refusal(502, "store_failed", f"the store did not answer: {error_class(error)}")
