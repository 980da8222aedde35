"""The reverse proxy: a request goes to the store as it came, and a write is recorded first.

A read's answer is streamed back, unless a restriction or the read log needs to see it whole.

It is plain ASGI over aiohttp, which is many times faster here than a framework. A write is sent
once, and runs to its end whether or not its caller stays. It carries the caller's credentials and
none of ours, and so does whatever we ask the store on its behalf.
"""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress

import aiohttp
import httpx
from yarl import URL

from ..adapters.calls import Call, error_class
from ..adapters.http.json_limits import TooDeep, TooManyValues
from ..adapters.http.messages import Reply, Request, SlowCharset, UnreadableRequest
from ..adapters.http.store import RoutedStore
from ..governance import LegalHoldError, SubjectForgottenError, SubjectRestrictedError, provenance
from ..governance.intercept import QUICK_SECONDS, InterceptedCall
from ..governance.restriction.http_read import HttpRead
from ..governance.restriction.read_path import ReadPath
from ..governance.stores.governed import GovernedStore
from ..governance.stores.store_set import StoreSet
from ..governance.subjects import MAX_BYTES
from ..ledger import LedgerUnavailableError, QuietusError
from .allowances import Allowances
from .asgi import Scope, Send, answer
from .refusals import Refusal, refusal_for_vendor_route
from .settings import ServeSettings
from .threads import RequestThreads
from .upstream import FAULTS, NEVER_SENT, Upstream

Headers = list[tuple[bytes, bytes]]

_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer "
    b"transfer-encoding upgrade".split()
)
_DECLARING = (b"quietus-actor", b"quietus-source-ref", b"quietus-valid-from", b"quietus-simulation")
_LISTING = (b"quietus-tags", b"quietus-derives-from")
_OURS = frozenset({b"host", b"expect", b"content-length", b"quietus-token", *_DECLARING, *_LISTING})
_OUR_WORD = frozenset({b"quietus-receipt", b"quietus-verdict"})
_BODILESS = (204, 304)  # uvicorn would wait for as many bytes as their Content-Length says.
_NOBODY = "quietus-credential-check"
_LEDGER_NEEDED = "the ledger does not answer, and this read cannot be checked without it"
MAX_SUBJECTS, MAX_OBJECTS = 500, 10_000


class Relay:
    def __init__(
        self,
        stores: StoreSet,
        governed: GovernedStore,
        limits: ServeSettings,
        identify: Callable[[str, str], str],
        threads: RequestThreads,
    ) -> None:
        """`identify` names a token's holder in a store, or raises. It may block."""
        assert isinstance(governed.store, RoutedStore)
        self._stores, self._governed, self._store = stores, governed, governed.store
        self._limits, self._identify = limits, identify
        self._upstream = URL(self._store.api.url)
        self._prefix = self._upstream.raw_path.rstrip("/")
        self._threads, self._allowances = threads, Allowances()
        self._reads = ReadPath(stores, governed.name)
        self.upstream = Upstream(self._store.api.url, limits.upstream_timeout)

    async def __call__(self, scope: Scope, body: bytes, send: Send) -> None:
        """Answer one request, and leave in `scope["quietus.route"]` a label that is safe to log."""
        scope["quietus.route"] = "read"
        try:
            request = self._request(scope, body)
            size = math.inf if "content-encoding" in request.headers else len(body)
            if call := await self._threads.parse(size, self._classify, request):
                scope["quietus.route"] = call.operation
                await answer(send, await self._write(scope, request, call))
            else:
                await self._read(scope, request, send)
        except (QuietusError, UnreadableRequest, Refusal) as error:
            await answer(send, refusal_for_vendor_route(error))

    def _request(self, scope: Scope, body: bytes) -> Request:
        headers: dict[str, str] = {}
        for raw_name, raw_value in scope["headers"]:
            name, value = raw_name.decode("latin-1"), _header_text(raw_value)
            if name in headers and raw_name in _DECLARING:
                raise Refusal(400, "invalid_header", f"{name.title()} is given twice")
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        path, query = scope["raw_path"].decode("latin-1"), scope["query_string"].decode("latin-1")
        request = Request(
            scope["method"], path, query, headers, body, self._limits.max_body_bytes, untrusted=True
        )
        if self._prefix and request.climbs_out():
            raise Refusal(400, "invalid_path", "this path leads out of the store's URL")
        return request

    def _classify(self, request: Request) -> Call | None:
        """Return the write that a request is, or None for a read. Refuse one that is too large to record."""
        if "content-encoding" in request.headers:
            _require_small_once_decompressed(request)
        try:
            call = self._store.call(request)
        except TooManyValues as error:
            raise Refusal(413, "body_too_large", str(error)) from None
        except (TooDeep, SlowCharset) as error:
            raise Refusal(400, "unreadable_write", str(error)) from None
        if call and (len(call.subjects) > MAX_SUBJECTS or len(call.objects) > MAX_OBJECTS):
            why = f"a write names at most {MAX_SUBJECTS} subjects and {MAX_OBJECTS:,} objects: split it"
            raise Refusal(413, "too_many_subjects", why)
        if call and any(len(each.encode(errors="replace")) > MAX_BYTES for each in call.subjects):
            raise Refusal(422, "invalid_subject", f"a subject id is at most {MAX_BYTES:,} bytes")
        return call

    async def _read(self, scope: Scope, request: Request, send: Send) -> None:
        read, actor = HttpRead(self._reads, self._store, request, as_caller=True), None
        try:
            await read.abegin()
        except LedgerUnavailableError:
            raise Refusal(503, "restrictions_unknown", _LEDGER_NEEDED) from None
        if self._stores.read_log and (token := request.headers.get("quietus-token")) is not None:
            with suppress(LedgerUnavailableError):  # The read goes on, and is logged without a name.
                actor = await self._threads.run(self._identify, token, self._governed.name)
        try:
            response = await self._send(scope, request, write=False, plain=read.needs_answer())
        except FAULTS as error:
            raise _upstream_failed(error) from None
        async with response:
            if not read.needs_answer():
                return await self._stream(response, send)
            try:
                reply = Reply(response.status, self._back(response), await response.read())
            except FAULTS as error:
                raise _upstream_failed(error) from None
        try:
            with provenance(actor=request.headers.get("quietus-actor") if self._stores.read_log else None):
                reply = await read.afinish(reply, actor)
        except LedgerUnavailableError:
            raise Refusal(503, "restrictions_unknown", _LEDGER_NEEDED) from None
        return await answer(send, reply)

    async def _stream(self, response: aiohttp.ClientResponse, send: Send) -> None:
        await send(
            {"type": "http.response.start", "status": response.status, "headers": self._back(response)}
        )
        with suppress(*FAULTS):  # Left unfinished, the reply is cut off for the caller too.
            more = True
            while more:
                chunk = await response.content.readany()
                more = not response.content.at_eof()
                await send({"type": "http.response.body", "body": chunk, "more_body": more})

    async def _write(self, scope: Scope, request: Request, call: Call) -> Reply:
        async def send() -> Reply:
            async with await self._send(scope, request, write=True) as response:
                return Reply(response.status, self._back(response), await response.read())

        caller = await self._allowances.admit(
            request.headers, lambda: self._threads.run(self._may_read, request)
        )
        try:
            admitted = await self._threads.run(self._admit, request, call)
        except (SubjectForgottenError, SubjectRestrictedError, LegalHoldError):
            if not caller.has_written:  # An application's writes for one person must not stop its others.
                caller.refused(len(call.subjects))
            raise
        admitted.write.never_sent = NEVER_SENT
        try:
            reply: Reply = await admitted.write.asend_request(send)
        except FAULTS as error:
            raise _upstream_failed(error) from None
        if reply.status < 300:
            self._allowances.accepted(caller)
        elif reply.status < 500:
            caller.refused(len(call.subjects))
        if receipt := await admitted.receipt(QUICK_SECONDS):
            reply.headers.append((b"quietus-receipt", receipt.certificate.certificate_id.encode()))
            reply.headers.append((b"quietus-verdict", receipt.verdict.encode()))
        return reply

    def _may_read(self, request: Request) -> bool:
        """Ask whether the store accepts the caller's credentials, by a search, which nothing records."""
        try:
            self._store.as_caller(request.headers).search(_NOBODY, _NOBODY)
        except Exception:
            return False
        return True

    def _admit(self, request: Request, call: Call) -> InterceptedCall:
        token = request.headers.get("quietus-token")
        actor = None if token is None else self._identify(token, self._governed.name)
        with provenance(
            actor=request.headers.get("quietus-actor"),
            source_ref=request.headers.get("quietus-source-ref"),
            valid_from=request.headers.get("quietus-valid-from"),
            tags=_items(request, "quietus-tags"),
            derives_from=_items(request, "quietus-derives-from"),
            simulation=request.headers.get("quietus-simulation"),
        ):
            return InterceptedCall(
                self._stores, self._governed, call, actor, self._store.as_caller(request.headers)
            )

    async def _send(
        self, scope: Scope, request: Request, *, write: bool, plain: bool = False
    ) -> aiohttp.ClientResponse:
        """With `plain`, the store is not offered an encoding that Quietus might be unable to read."""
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
            if name not in _OURS and not (plain and name == b"accept-encoding")
        ]
        response = await self.upstream.session(once=write).request(
            request.method, url, headers=headers, data=request.body or None, allow_redirects=False
        )
        if "retry-after" in response.headers:
            refusal = httpx.Response(response.status, headers=response.raw_headers)
            self._store.as_caller(request.headers).api.heed(refusal)
        return response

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
