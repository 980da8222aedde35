"""The way into the API: the token is checked before any of the body is read, and JSON is measured first.

FastAPI parses a body before it runs a route's dependencies, so the role that a route declares is checked
here too. A well-formed add or search then goes straight to its function, which spares FastAPI's dispatch.
Any other request goes to FastAPI, so each refusal has one wording.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fastapi import FastAPI, Response, routing
from fastapi.dependencies.models import Dependant
from fastapi.security.utils import get_authorization_scheme_param

from ...adapters.http.json_limits import TooDeep, TooManyValues, require_modest_json
from ...governance import Governor, InvalidInputError
from ...governance.auth import FROM_ENVIRONMENT, Access, Grant, Role
from ...governance.portable import OnLoop
from ...ledger import QuietusError
from ..asgi import Receive, Scope, Send, read_body, replay
from ..logs import log_fault
from ..refusals import Refusal
from ..settings import ServeSettings
from ..threads import RequestThreads
from . import memories
from .auth import Need, reach_of
from .errors import refused, unexpected
from .inputs import Body, exact_json

_DIRECT: dict[str, tuple[type[Body], Callable[..., Awaitable[Response]]]] = {
    "POST /v1/wrap/add": (memories.Addition, memories.add),
    "POST /v1/wrap/search": (memories.Search, memories.search),
}
_PLAIN_JSON = (b"application/json", b"application/json; charset=utf-8")


@dataclass(frozen=True)
class _Route:
    template: str
    need: Need | None


class ApiDoor:
    def __init__(self, api: FastAPI, threads: RequestThreads) -> None:
        self._api, self._threads = api, threads
        self._governor: Governor = api.state.governor
        self._settings: ServeSettings = api.state.settings
        self._access: Access = api.state.access
        self._on_loop: Mapping[str, OnLoop] = api.state.on_loop
        self._routes: list[tuple[Any, _Route]] = [
            (each, _Route(each.path_format or "", next(_needs(getattr(each, "dependant", None)), None)))
            for each in routes_of(api)
        ]
        self._direct = {line: self._find(*line.split()) for line in _DIRECT}
        self._checks: dict[tuple[str | None, str], asyncio.Task[Grant]] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send, limits: ServeSettings) -> None:
        headers = dict(reversed(scope["headers"]))  # Of a repeated header, FastAPI reads the first.
        if b"content-length" not in headers and b"transfer-encoding" not in headers:
            return await self._api(scope, replay(b"", receive), send)
        line = f"{scope['method']} {scope['path']}"
        route = self._direct.get(line) or self._find(scope["method"], scope["path"])
        if not (route and route.need):  # No route that is open to all takes a body.
            return await self._api(scope, replay(b"", receive), send)
        scope["quietus.route"], content_type = route.template, headers.get(b"content-type", b"").lower()
        try:
            grant = await self._authorize(headers, route.need, f"{scope['method']} {route.template}")
        except QuietusError as error:
            return await refused(error)(scope, receive, send)
        if (body := await read_body(receive, limits)) is None:
            return None
        respond: Callable[[Scope, Receive, Send], Awaitable[None]] = self._api
        try:
            if b"json" in content_type:
                await self._threads.parse(len(body), _require_modest, body)
            if line in _DIRECT and content_type in _PLAIN_JSON and not scope["query_string"]:
                respond = await self._call_directly(line, grant, body) or respond
        except (QuietusError, Refusal) as error:
            respond = refused(error)
        except Exception as error:
            log_fault(error)
            respond = unexpected(error)
        return await respond(scope, replay(body, receive), send)

    def _find(self, method: str, path: str) -> _Route | None:
        found = (
            ours for each, ours in self._routes if method in each.methods and each.path_regex.match(path)
        )
        return next(found, None)

    async def _authorize(self, headers: dict[bytes, bytes], need: Need, route: str) -> Grant | None:
        if self._settings.no_auth:
            return None
        scheme, given = get_authorization_scheme_param(headers.get(b"authorization", b"").decode("latin-1"))
        token = given if scheme.lower() == "bearer" else None
        if token and self._access.is_from_environment(
            token
        ):  # It is not in the ledger, so this cannot block.
            return Grant(FROM_ENVIRONMENT, Role.ADMIN)

        async def check() -> Grant:
            del self._checks[token, route]  # Later requests get a later read, and see any revocation.
            return await self._threads.run(self._access.admit, token, need.roles, route, need.honours)

        if (token, route) not in self._checks:
            self._checks[token, route] = asyncio.create_task(check())
        return await asyncio.shield(self._checks[token, route])

    async def _call_directly(self, line: str, grant: Grant | None, body: bytes) -> Response | None:
        """Return the route's response, or None if FastAPI must say what is wrong with the body."""
        model, function = _DIRECT[line]
        fields = None
        with suppress(ValueError, InvalidInputError):
            fields = model.model_validate(exact_json(body))
        if fields is None:
            return None
        self._governor.store_set.adopt_loop()
        return await function(reach_of(self._api.state, grant, line), self._governor, self._on_loop, fields)


def routes_of(app: FastAPI) -> list[Any]:
    """Return the routes that have methods. FastAPI's own list was flat until 0.137."""
    flattened = getattr(routing, "iter_route_contexts", iter)(app.routes)
    return [route for route in flattened if getattr(route, "methods", None)]


def _needs(dependant: Dependant | None) -> Iterator[Need]:
    for each in dependant.dependencies if dependant else ():
        if need := getattr(each.call, "need", None):
            yield need
        yield from _needs(each)


def _require_modest(body: bytes) -> None:
    try:
        require_modest_json(body)
    except TooManyValues as error:
        raise Refusal(413, "body_too_large", str(error)) from None
    except TooDeep as error:
        raise InvalidInputError(str(error)) from None
