"""The sidecar as one ASGI application: Quietus's own paths go to the API, and all others to a store.

No framework stands between a caller and the relay. The store is the one whose `listen` is the port
that the request came in on, else the only proxied store that has no port of its own.
"""

import asyncio
import posixpath
from collections.abc import Awaitable, Mapping
from dataclasses import replace
from time import perf_counter

from ..adapters.calls import error_class
from ..adapters.http.messages import UnreadableRequest
from ..adapters.http.store import RoutedStore
from ..governance import Governor
from ..governance.doctor import warn_if_never_verified
from ..governance.portable import OnLoop
from ..governance.requests.intake.tables import MAX_BYTES
from ..governance.restriction.read_path import ReadPath
from ..governance.tracing import Span, request_span
from ..governance.two_people import at_door
from .api import build_api
from .api.door import ApiDoor
from .asgi import Message, Receive, Scope, Send, answer, on_demand, read_body, require_declared_size
from .console import build_console, is_console
from .gauges import LedgerGauges
from .logs import log_fault, log_request
from .loopback import require_local_caller
from .metrics import Metrics
from .operations import operations
from .refusals import Refusal, refusal_for_vendor_route
from .relay import Relay
from .settings import ServeSettings
from .threads import RequestThreads
from .upstream import LoopApi

_OWN = ("/v1/wrap/", "/v1/audit/verify/", "/healthz/")
_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"})
_CALLER_LEFT = 499
_LIST_LIMITS = {
    **{f"/v1/wrap/requests/{path}": MAX_BYTES for path in ("import", "import/preview", "map")},
    **{f"/v1/wrap/console/{path}": MAX_BYTES + 65_536 for path in ("upload", "map")},
}
"""The console's form needs room around its file."""
_LIST_SECONDS = 150
_OPEN_FORMS = ("/v1/wrap/console/sign-in", "/v1/wrap/console/sign-out")
_OPEN_FORM_BYTES = 65_536


class Sidecar:
    def __init__(
        self, governor: Governor, settings: ServeSettings, ports: Mapping[int, str], metrics: Metrics
    ) -> None:
        """`ports` names the stores that have one of their own. The governor stays its owner's to close."""
        self.settings, self._metrics, self._ports = settings, metrics, ports
        self._api = build_api(governor, settings)
        self._api.include_router(operations(governor.store_set, metrics))
        self._threads = RequestThreads()
        self._api_door = ApiDoor(self._api, self._threads)
        metrics.include(LedgerGauges(governor.ledger, settings.config))
        self._console = build_console(self._api.state)
        identify = self._api.state.access.identify
        self._relays = {
            governed.name: Relay(governor.store_set, governed, settings, identify, self._threads)
            for governed in governor.store_set
            if isinstance(governed.store, RoutedStore)
        }
        self._loop_apis: list[LoopApi] = []
        for governed in governor.store_set:
            warn_if_never_verified(governed.name, governed.store)
            ReadPath(governor.store_set, governed.name).start()
            if isinstance(store := governed.store, RoutedStore) and LoopApi.suits(store):
                self._loop_apis.append(api := LoopApi(store.api))
                self._api.state.on_loop[governed.name] = OnLoop(governed, api.under(store), self._threads.run)
        portless = self._relays.keys() - ports.values()
        self._default = portless.pop() if len(portless) == 1 else ""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._live(receive, send)
            return
        with request_span(scope["headers"]) as span, at_door():
            await self._serve(scope, receive, send, span)

    async def _serve(self, scope: Scope, receive: Receive, send: Send, span: Span) -> None:
        began, status, store = perf_counter(), _CALLER_LEFT, ""

        def noting_status(message: Message) -> Awaitable[None]:
            nonlocal status
            status = message.get("status", status)
            return send(message)

        try:
            if self.settings.no_auth:
                require_local_caller(scope)
            own = _is_own(scope["path"])
            store = "" if own else self._ports.get(scope["server"][1], self._default)
            relay = None if own else self._relay(store)
            limits = self._limits(scope["path"])
            require_declared_size(scope, limits.max_body_bytes)
            if relay:
                if (body := await read_body(receive, limits)) is not None:
                    await relay(scope, body, noting_status)
            elif is_console(scope["path"]):
                await self._console(scope, on_demand(receive, limits), noting_status)
            else:
                await self._api_door(scope, receive, noting_status, limits)
        except (Refusal, UnreadableRequest) as error:
            await answer(noting_status, refusal_for_vendor_route(error))
        except Exception as error:
            log_fault(error)
            if status == _CALLER_LEFT:
                fault = Refusal(500, "unexpected", f"unexpected {error_class(error)}")
                await answer(noting_status, refusal_for_vendor_route(fault))
        method = scope["method"] if scope["method"] in _METHODS else "other"
        route = scope.get("quietus.route") or getattr(scope.get("route"), "path_format", "none")
        seconds = perf_counter() - began
        self._metrics.count_request(store, method, route, status, seconds)
        span.answered(method, route, status)
        log_request(store, method, route, status, seconds)

    def _limits(self, path: str) -> ServeSettings:
        if limit := _LIST_LIMITS.get(path):
            return replace(self.settings, max_body_bytes=limit, body_timeout=_LIST_SECONDS)
        if path in _OPEN_FORMS:
            return replace(self.settings, max_body_bytes=min(self.settings.max_body_bytes, _OPEN_FORM_BYTES))
        return self.settings

    def _relay(self, store: str) -> Relay:
        if relay := self._relays.get(store):
            return relay
        why = "no store is proxied on this port. Quietus's own routes are listed at /v1/wrap/docs"
        raise Refusal(404, "not_found", why)

    async def _live(self, receive: Receive, send: Send) -> None:
        await receive()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        upstreams = [each.upstream for each in self._relays.values()] + [a.upstream for a in self._loop_apis]
        await asyncio.gather(*(upstream.close() for upstream in upstreams))
        self._threads.close()
        await send({"type": "lifespan.shutdown.complete"})


def _is_own(path: str) -> bool:
    """Whether the path is ours, however it is spelt: a slip in a URL must not send our token on."""
    if f"{path}/".startswith(_OWN):
        return True
    return ("//" in path or "/." in path) and f"/{posixpath.normpath(path).lstrip('/')}/".startswith(_OWN)
