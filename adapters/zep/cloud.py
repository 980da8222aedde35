"""Choosing Zep Cloud 3 or 4 for a client or a URL. One host serves both, but a store governs only one."""

import sys
from typing import Any, ClassVar

from ..calls import Call
from ..http.api import Api
from ..http.messages import Request, UnreadableRequest
from ..http.routes import RouteTable
from ..http.store import RoutedStore
from ..store import UnsupportedStore
from .cloud3 import routes as cloud3_routes
from .cloud3 import store as cloud3
from .cloud4 import store as cloud4
from .sdk import origin

_SEGMENTS = {3: "v2", 4: "v4"}


class _OneVersion(RoutedStore):
    """Refuses the other API version's writes, whose ids this version cannot trace to a subject's fence."""

    other: ClassVar[int]
    other_routes: ClassVar[RouteTable]

    def call(self, request: Request) -> Call | None:
        segment = _SEGMENTS[self.other]
        if not any("/".join(path[:2]).lower() == f"api/{segment}" for path in request.paths()):
            return super().call(request)
        if self.other_routes.call(request, self.normalize_subject) is None:
            return super().call(request) if len(request.paths()) > 1 else None
        raise UnreadableRequest(
            400,
            "wrong_api_version",
            f"this is a write to Zep Cloud {self.other} (/api/{segment}), which this store does not govern: "
            f"send it to a store with `api = {self.other}` in quietus.toml",
        )


class _Only3(_OneVersion, cloud3.ZepCloud3):
    other, other_routes = 4, cloud4.ZepCloud4.routes


class _Only4(_OneVersion, cloud4.ZepCloud4):
    other, other_routes = 3, RouteTable(cloud3_routes.ROUTES)


def version_in(url: str) -> int | None:
    return next((number for number, segment in _SEGMENTS.items() if url.endswith(f"/api/{segment}")), None)


def at_url(api: Api, version: int | None) -> RoutedStore:
    """Return the store for a URL. The URL's suffix decides the version, then `version`; the default is 4."""
    version, api.url = version_in(api.url) or version, origin(api.url)
    return _Only3(api) if version == 3 else _Only4(api)


def under_sdk(client: Any) -> RoutedStore:
    major = sys.modules["zep_cloud"].__version__.partition(".")[0]
    if major not in ("3", "4"):
        raise UnsupportedStore(
            f"Quietus governs zep-cloud 3 and 4, and this is {major}: install one of those"
        )
    return cloud3.under_sdk(client) if major == "3" else cloud4.under_sdk(client)
