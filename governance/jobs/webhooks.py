"""Callbacks, signed per Standard Webhooks. The log is the outbox, and each endpoint has a cursor in it.

A cursor passes an event only after a 2xx, so each is sent at least once, in order, under one id.
An endpoint is left alone for as long as its `Retry-After` asks, and after a 410 until the next start.
"""

import base64
import math
import re
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import httpx
import orjson
from standardwebhooks.webhooks import Webhook

from ...adapters.calls import error_class
from ...adapters.http.retry_after import retry_after
from ...ledger import Ledger, QuietusError
from ...ledger.tlog.entry import Entry
from ...ledger.transaction import View
from ..config.model import WebhookSettings, secret_in
from ..errors import InvalidInputError
from ..log.entries import (
    AlertEntry,
    CallbackEntry,
    LogEntry,
    RequestEntry,
    parse_entry,
    read_fact,
    read_trail,
)
from ..log.mark import Mark

_PAGE = 500
_UNSAVED = 50_000
"""How far a cursor may pass entries that are no events before it is recorded."""
_TIMEOUT = 15
_LONGEST_PAUSE = 86400
_EVENT_TYPES = re.compile(rb'"type":"(alert|request)"')
"""Entries are canonical JSON, so all others can be passed over unparsed."""


class CallbackFailedError(QuietusError):
    code = "callback_failed"


class Outbox:
    def __init__(self, ledger: Ledger, endpoint: WebhookSettings) -> None:
        self._ledger, self._url, self._next = ledger, str(endpoint.url), 0
        self._cursor = _cursor_of(ledger, endpoint)
        self._silent_until, self._why_silent = -math.inf, ""
        secret = secret_in(endpoint.secret_env)
        try:  # Decoded here, since an older library would sign with an empty key.
            key = base64.b64decode(secret.removeprefix("whsec_") + "==")
        except ValueError:
            key = b""
        if not key:
            raise InvalidInputError(f"{endpoint.secret_env} must hold whsec_ and a key in base64")
        self._signer = Webhook(key)

    def send(self, stopping: Callable[[], bool] = bool) -> None:
        """Send every event that is waiting, up to the first failure."""
        if time.monotonic() < self._silent_until:
            raise CallbackFailedError(self._why_silent)
        while not stopping():
            with self._ledger.read() as view:
                saved = _saved(view, self._cursor)
                page = view.entries(max(self._next, saved), _PAGE)
                events = {entry.index: event for entry in page if (event := _event(view, parse_entry(entry)))}
            if not page:
                return
            if events:
                self._deliver(events, stopping)
            if not stopping():
                self._next = page[-1].index + 1
            if self._next - saved > _UNSAVED:
                self._save(self._next)

    def _deliver(self, events: dict[int, dict[str, Any]], stopping: Callable[[], bool]) -> None:
        delivered = None
        try:
            with httpx.Client(timeout=_TIMEOUT) as client:
                for index, event in events.items():
                    if stopping():
                        return
                    self._post(client, index, orjson.dumps(event).decode())
                    delivered = index
        finally:
            if delivered is not None:
                self._save(delivered + 1)

    def _post(self, client: httpx.Client, index: int, body: str) -> None:
        name, now = f"msg_{self._ledger.lookup.digest('callback', str(index))[:16].hex()}", datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": name,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(name, now, body),
        }
        try:
            with client.stream("POST", self._url, content=body, headers=headers) as reply:
                if not reply.is_success:
                    raise self._refused(reply)
        except httpx.HTTPError as error:
            raise CallbackFailedError(f"the endpoint did not answer ({error_class(error)})") from None

    def _refused(self, reply: httpx.Response) -> CallbackFailedError:
        """Note how long the endpoint asks to be left alone, and return the error."""
        why, pause = f"the endpoint answered {reply.status_code}", 0.0
        if reply.status_code == httpx.codes.GONE:
            why += ", so it is sent nothing more. Remove it or repair it, then restart the sidecar"
            pause = math.inf
        elif seconds := retry_after(reply.headers):
            why += ", and asked for a pause"
            pause = min(seconds, _LONGEST_PAUSE)
        self._silent_until, self._why_silent = time.monotonic() + pause, why
        return CallbackFailedError(why)

    def _save(self, index: int) -> None:
        self._ledger.commit(
            lambda transaction: transaction.append("callback", next=index, sets=[self._cursor])
        )


class Backlog:
    """Counts the events that an endpoint has yet to accept. It reads no entry twice."""

    def __init__(self, ledger: Ledger, endpoint: WebhookSettings) -> None:
        self._ledger, self._endpoint, self._lock = ledger, endpoint, threading.Lock()
        self._mark, self._events = Mark(), list[int]()

    def count(self) -> int:
        with self._lock:
            with self._ledger.read() as view:
                if not self._mark.stands_in(view):
                    self._mark, self._events = Mark(), []
                saved, now = _saved(view, _cursor_of(self._ledger, self._endpoint)), Mark.of(view)
            events = [index for index in self._events if index >= saved]
            for start in range(max(saved, self._mark.size), now.size, _PAGE):
                with self._ledger.read() as view:
                    for index, body in view.bodies(start, now.size, _PAGE):
                        if _EVENT_TYPES.search(body) and _event(view, parse_entry(Entry.parse(index, body))):
                            events.append(index)
            self._mark, self._events = now, events
            return len(events)


def _cursor_of(ledger: Ledger, endpoint: WebhookSettings) -> str:
    return f"callback/{ledger.lookup.reference('endpoint', str(endpoint.url))}"


def _saved(view: View, cursor: str) -> int:
    return entry.next if (entry := read_fact(view, cursor, CallbackEntry)) else 0


def _event(view: View, entry: LogEntry) -> dict[str, Any] | None:
    if isinstance(entry, AlertEntry):
        data: dict[str, Any] = {"receipt": entry.id, "verified_by": entry.verified_by, "stores": entry.stores}
        return {"type": f"alert.{entry.code}", "timestamp": entry.at, "data": data}
    if not isinstance(entry, RequestEntry) or entry.list_id:
        return None
    earlier = [each for each in read_trail(view, [entry.request]) if each.index < entry.index]
    if not (earlier and isinstance(previous := earlier[-1], RequestEntry)) or previous.status == entry.status:
        return None
    data = {"kind": entry.kind, "status": entry.status, "due": entry.due, "receipts": entry.receipts}
    data.update(reference=view.vault.get_sealed(entry.request, "reference"), previous_status=previous.status)
    return {"type": "request.status_changed", "timestamp": entry.at, "data": data}
