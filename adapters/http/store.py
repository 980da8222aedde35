"""A store behind a URL: its route table, and what its replies say of a write."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import httpx

from ..calls import Call, Outcome, Status, error_class
from ..copies import RateLimited
from ..locality import is_this_host
from ..store import Store
from .api import CREDENTIALS, Api
from .messages import Reply, Request
from .reads import ReadRule, read_call
from .routes import Reading, RouteTable
from .sdk import Slot

_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.UnsupportedProtocol)


class RoutedStore(Store):
    """A store that is governed by its route table. Its methods block, even under an asynchronous SDK."""

    routes: RouteTable
    read_rules: Sequence[ReadRule] = ()
    settle_after = 60
    lists_completely = location_is_identity = True
    queues = False
    """The store may answer Quietus's own add or delete before it has done the work."""
    adds_in_one_request = False
    """`add` and `search` each make one call of `api`, with only a `body`, and return its answer as it is."""
    multi_tenant = False
    """The store also accepts strangers' credentials, for projects of their own."""

    def __init__(self, api: Api, slots: Sequence[Slot] = ()) -> None:
        """`slots` are where an SDK keeps the httpx client that is to be governed."""
        self.api, self.loop, self.slots = api, api.loop, slots
        self.location, self.on_this_host = api.url, is_this_host(httpx.URL(api.url).host)
        self.default_name = self.kind

    @staticmethod
    @abstractmethod
    def credentials(api_key: str) -> dict[str, str]:
        """Return the headers that present an API key."""

    @abstractmethod
    def succeeded(self, call: Call, answer: Any) -> Outcome:
        """Return the outcome that a 2xx answer reports. `call.reading` is None for Quietus's own add."""

    def project(self) -> str:
        """Ask a multi-tenant store which project our credentials open."""
        raise NotImplementedError

    def call(self, request: Request) -> Call | None:
        return self.routes.call(request, self.normalize_subject)

    def read_call(self, request: Request) -> Call:
        """Return whom or what a read asks about."""
        return read_call(self.read_rules, request, self.normalize_subject)

    def outcome(self, call: Call, answer: Any) -> Outcome:
        if not isinstance(answer, Reply):
            return self.succeeded(call, answer)
        if 200 <= answer.status < 300:
            return self.succeeded(call, answer.json())
        return self._refused(call, answer.status)

    def failure(self, call: Call, error: BaseException) -> Outcome:
        if isinstance(error, httpx.HTTPStatusError):
            return self._refused(call, error.response.status_code)
        status = Status.REJECTED if isinstance(error, (*_NEVER_SENT, RateLimited)) else Status.INDETERMINATE
        return Outcome(status, error=error_class(error))

    def project_lookup(self) -> tuple[str, Callable[[], str]] | None:
        if not self.multi_tenant or self.location != self.api.url:
            return None
        return f"{self.api.url} {self.api.credential}", lambda: self.in_project(self.project())

    def in_project(self, project: str) -> str:
        """Return the location of one project's data."""
        return f"{self.api.url} {project}"

    @property
    def known_project(self) -> str | None:
        """The project that `location` names, as it does under an SDK that has asked for it."""
        return (self.location or "").removeprefix(self.api.url).strip() or None

    def as_caller(self, headers: Mapping[str, str]) -> Self:
        """Return a copy of this store that uses a caller's credentials in place of the configured ones."""
        caller = copy.copy(self)
        caller.api = self.api.with_headers({name: headers[name] for name in CREDENTIALS if name in headers})
        return caller

    def close(self) -> None:
        self.api.close()
        super().close()

    def _refused(self, call: Call, status: int) -> Outcome:
        if status < 500 and status not in (302, 303, 408):
            return Outcome(Status.REJECTED, error=f"HTTP {status}")
        # A 500 comes from the store itself, once it has stopped. A gateway's error says no such thing.
        queued = self.queues if not isinstance(call.reading, Reading) else call.reading.route.queued
        return Outcome(Status.INDETERMINATE, error=f"HTTP {status}", ended=status == 500 and not queued)
