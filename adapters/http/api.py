"""Quietus's own calls to a store. They escape every id, follow no redirect, and raise on an odd answer."""

import json
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any
from urllib.parse import quote

import httpx

from ..copies import Doubt, OutOfTime, ReadResult
from ..loop import HomeLoop
from .connections import send_on_new_connection
from .own_clients import OwnClients
from .pacing import Rate, account_at
from .retries import answer_due, heed, send_within_limit

TIMEOUT = 30.0
CREDENTIALS = ("authorization", "x-api-key")
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False)
_MIN_TIMEOUT = 1.0
_OVERTIME = 0.7
"""Seconds that a read may run past its deadline, since the last read-back begins at the deadline.
An erasure waits a little longer than this for its stores."""


class StrangeAnswer(Exception):
    """The store reported success, but in an unknown form that proves nothing. The argument is the answer."""


class ListShifted(Exception):
    """A paged listing showed fewer rows than the store counted, or its cursors repeated."""


class Api:
    def __init__(
        self,
        url: str,
        headers: Mapping[str, str],
        client: httpx.Client | httpx.AsyncClient | OwnClients | None = None,
        loop: HomeLoop | None = None,
    ) -> None:
        """Pass an SDK's httpx client as `client`, so that its certificates and proxies apply."""
        self.url, self.headers, self.loop = url.rstrip("/"), dict(headers), loop
        self._own = None if client else OwnClients()
        self._client = client or self._own
        self.rate = Rate()

    @property
    def is_own(self) -> bool:
        """The connections are Quietus's own, and not an SDK's."""
        return self._own is not None

    @property
    def credential(self) -> str:
        return " ".join(value for name, value in self.headers.items() if name.lower() in CREDENTIALS)

    def request_headers(self) -> dict[str, str]:
        return {"accept": "application/json", **self.headers}

    def with_headers(self, headers: Mapping[str, str]) -> "Api":
        other = Api(self.url, headers, self._client, self.loop)
        other.rate = self.rate
        return other

    def __call__(
        self,
        line: str,
        *ids: str,
        query: Mapping[str, Any] | None = None,
        body: Any = None,
        deadline: float | None = None,
        absent: Collection[int] = (),
    ) -> Any:
        """Send a request such as `GET /users/{}` and return its JSON answer.

        Return None if the body is empty, or if the status is in `absent`.
        """
        response = self.response(line, *ids, query=query, body=body, deadline=deadline)
        return None if response.status_code in absent else answer_in(response)

    def response(
        self,
        line: str,
        *ids: str,
        query: Mapping[str, Any] | None = None,
        body: Any = None,
        deadline: float | None = None,
    ) -> httpx.Response:
        """Send a request and return the whole response, whatever its status.

        `retries` says which calls wait for the rate limit, and when they raise `RateLimited`.
        """
        method, _, template = line.partition(" ")
        # The client's own `build_request` would add cookies that another caller was given.
        request = httpx.Request(
            method,
            self.url + (template.format(*map(_segment, ids)) if ids else template),
            params=query,
            content=None if body is None else json_bytes(body),
            headers=self.request_headers(),
        )
        if body is not None:
            request.headers.setdefault("Content-Type", "application/json")
        account = account_at(request.url, self.credential)
        return send_within_limit(lambda: self._send(request, deadline), method, deadline, account, self.rate)

    def heed(self, response: httpx.Response) -> None:
        """Pause Quietus's own calls if the store's answer to one of the application's asks for that."""
        if response.is_error:
            heed(response, account_at(httpx.URL(self.url), self.credential))

    def _send(self, request: httpx.Request, deadline: float | None) -> httpx.Response:
        assert self._client
        deadline = answer_due(deadline)
        seconds = TIMEOUT if deadline is None else max(deadline - time.monotonic(), _MIN_TIMEOUT)
        request.extensions["timeout"] = httpx.Timeout(seconds).as_dict()
        if self.loop and not self.loop.within_reach() and isinstance(self._client, httpx.AsyncClient):
            sent: Any = send_on_new_connection(self._client, request)
        else:
            sent = self._client.send(request, follow_redirects=False)
        response: httpx.Response = self.loop.resolve(sent) if self.loop else sent
        return response

    def close(self) -> None:
        if self._own:
            self._own.close()


def answer_in(response: httpx.Response) -> Any:
    """Return a successful response's JSON, or None if its body is empty. Raise for any other status."""
    response.raise_for_status()
    return response.json() if response.content else None


def json_bytes(body: Any) -> bytes:
    """Encode a request's body. httpx's own encoding varies with its version."""
    return _ENCODER.encode(body).encode()


def rows(answer: Any, key: str | None = None) -> list[Any]:
    """Return the list that an answer is, or has under `key`. Raise `StrangeAnswer` if there is none."""
    found = answer.get(key) if key and isinstance(answer, dict) else answer
    if not isinstance(found, list):
        raise StrangeAnswer(answer)
    return found


def having(field: str, found: list[Any]) -> list[dict[str, Any]]:
    """Return the rows. Raise `StrangeAnswer` unless each one has a value in `field`."""
    if not all(isinstance(row, dict) and row.get(field) for row in found):
        raise StrangeAnswer(found)
    return found


def read_or_doubt(reader: Callable[[], ReadResult]) -> ReadResult:
    """Run a read, and count a strange answer with content as data, since it may be the subject's."""
    try:
        return reader()
    except StrangeAnswer as strange:
        if not strange.args[0]:
            raise
        return ReadResult(strange.args, doubt=Doubt.STRANGE_ANSWER)


def require_time(deadline: float | None) -> None:
    if deadline is not None and time.monotonic() > deadline + _OVERTIME:
        raise OutOfTime


def _segment(object_id: str) -> str:
    if object_id in ("", ".", ".."):
        raise ValueError("no URL can address this id")
    return quote(object_id, safe="")
