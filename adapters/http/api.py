"""Our own calls to a store. They escape every id, follow no redirect, and raise on any surprise."""

import time
from collections.abc import Callable, Collection, Mapping
from typing import Any
from urllib.parse import quote

import httpx

from ..copies import Doubt, ReadResult
from ..loop import HomeLoop
from .connections import send_apart
from .own_clients import OwnClients

TIMEOUT = 30.0
_LAST_CHANCE = 1.0


class StrangeAnswer(Exception):
    """A success, in a form that proves nothing."""


class Api:
    def __init__(
        self,
        url: str,
        headers: Mapping[str, str],
        client: httpx.Client | httpx.AsyncClient | OwnClients | None = None,
        loop: HomeLoop | None = None,
    ) -> None:
        """`client` is an SDK's, so that its certificates and proxies apply."""
        self.url, self.headers, self.loop = url.rstrip("/"), dict(headers), loop
        self._own = None if client else OwnClients()
        self._client = client or self._own

    def with_headers(self, headers: Mapping[str, str]) -> "Api":
        return Api(self.url, headers, self._client, self.loop)

    def __call__(
        self,
        line: str,
        *ids: str,
        query: Mapping[str, Any] | None = None,
        body: Any = None,
        deadline: float | None = None,
        absent: Collection[int] = (),
    ) -> Any:
        """The JSON answer to a line such as `GET /users/{}`. None if empty, or of a status in `absent`."""
        response = self.response(line, *ids, query=query, body=body, deadline=deadline)
        if response.status_code in absent:
            return None
        response.raise_for_status()
        return response.json() if response.content else None

    def response(
        self,
        line: str,
        *ids: str,
        query: Mapping[str, Any] | None = None,
        body: Any = None,
        deadline: float | None = None,
    ) -> httpx.Response:
        """The whole reply, whatever its status."""
        assert self._client
        method, _, template = line.partition(" ")
        seconds = TIMEOUT if deadline is None else max(deadline - time.monotonic(), _LAST_CHANCE)
        request = httpx.Request(  # Not the client's: that would add cookies that another caller was given.
            method,
            self.url + (template.format(*map(_segment, ids)) if ids else template),
            params=query,
            json=body,
            headers={"accept": "application/json", **self.headers},
            extensions={"timeout": httpx.Timeout(seconds).as_dict()},
        )
        if self.loop and not self.loop.within_reach() and isinstance(self._client, httpx.AsyncClient):
            sent: Any = send_apart(self._client, request)
        else:
            sent = self._client.send(request, follow_redirects=False)
        response: httpx.Response = self.loop.resolve(sent) if self.loop else sent
        return response

    def close(self) -> None:
        if self._own:
            self._own.close()


def rows(answer: Any, key: str | None = None) -> list[Any]:
    """The list that an answer must be, or must have under `key`."""
    found = answer.get(key) if key and isinstance(answer, dict) else answer
    if not isinstance(found, list):
        raise StrangeAnswer(answer)
    return found


def having(field: str, found: list[Any]) -> list[dict[str, Any]]:
    """The rows, each of which must have this field filled in."""
    if not all(isinstance(row, dict) and row.get(field) for row in found):
        raise StrangeAnswer(found)
    return found


def doubting(look: Callable[[], ReadResult]) -> ReadResult:
    """A strange answer that holds something may be the subject's data, so it is counted."""
    try:
        return look()
    except StrangeAnswer as strange:
        if not strange.args[0]:
            raise
        return ReadResult(strange.args, doubt=Doubt.STRANGE_ANSWER)


def _segment(object_id: str) -> str:
    if object_id in ("", ".", ".."):
        raise ValueError("no URL can address this id")
    return quote(object_id, safe="")
