"""Telling Fides to go on. The ledger says what is owed, so any worker's schedule can take over.

A reply token goes only to the configured address, and no redirect is followed. Nothing that Fides answers is
repeated in an error, since it may name the person.
"""

import re
import time
from collections.abc import Callable
from typing import Any

import httpx

from ...adapters.calls import error_class
from ...ledger import Ledger, QuietusError
from ..backoff import backoff_pause
from ..log.entries import FidesEntry
from .halts import Halt, Halts, HaltState
from .intake import resume_path

_TIMEOUT = 30
_LONGEST_PAUSE = 300
_NOT_PAUSED = re.compile(r"Invalid resume request: .* status = (\w+)")
_MAY_YET_PAUSE = ("pending", "approved", "in_processing")
"""Fides pauses a request only after it has read our answer, so a resume can come too early."""
_NO_REQUEST = re.compile(r"No privacy request found|Privacy request with id \S+ has been deleted")
_DEAD_TOKEN = re.compile(r"Webhook token expired|No Policy Pre-Execution Webhook found")


class FidesFailedError(QuietusError):
    code = "fides_failed"


class Resumer:
    def __init__(self, ledger: Ledger, url: str, seconds: float) -> None:
        """`seconds` is the time between rounds."""
        self._halts, self._api, self._seconds = (
            Halts(ledger),
            f"{url.removesuffix('/api/v1')}/api/v1",
            seconds,
        )
        self._tried: dict[int, tuple[int, float]] = {}
        """By a wait's entry: how often it was tried, and when it is next due."""
        self._problems: dict[int, str] = {}

    def run(self, is_stopped: Callable[[], bool] = bool) -> str | None:
        """Resume each request that may go on, and return why one could not be. One holds up no other."""
        owed = {}
        for entry, halt in self._halts.outstanding():
            if not halt:
                self._halts.end(entry, HaltState.ENDED)
            elif halt.state != entry.state:
                self._halts.end(entry, halt.state)
            elif halt.state is HaltState.WAITING and halt.may_go_on:
                owed[entry.index] = entry, halt
        self._tried = {index: self._tried.get(index, (0, 0)) for index in owed}
        self._problems = {index: text for index, text in self._problems.items() if index in owed}
        for index, (entry, halt) in owed.items():
            tries, due = self._tried[index]
            if time.monotonic() >= due and not is_stopped():
                self._try(entry, halt.reference)
                pause = backoff_pause(tries + 1, self._seconds, _LONGEST_PAUSE)
                self._tried[index] = tries + 1, time.monotonic() + pause
        return next(iter(self._problems.values()), None)

    def _try(self, entry: FidesEntry, reference: str) -> None:
        self._problems.pop(entry.index, None)
        halt = self._halts.get(reference)  # The calls before this one may have taken long.
        if not (halt and halt.may_go_on):
            return
        token = self._halts.token(entry)
        try:
            state = self._resume(halt, token) if token else HaltState.EXPIRED
        except FidesFailedError as error:
            self._problems[entry.index] = str(error)
            return
        if state is not HaltState.WAITING:
            self._halts.end(entry, state)

    def _resume(self, halt: Halt, token: str) -> HaltState:
        url, headers = self._api + resume_path(halt.reference), {"authorization": f"Bearer {token}"}
        try:
            reply = httpx.post(url, json={}, headers=headers, timeout=_TIMEOUT, follow_redirects=False)
        except httpx.HTTPError as error:
            raise FidesFailedError(f"Fides did not answer ({error_class(error)})") from None
        return _state_after(reply, halt.reference)


def _state_after(reply: httpx.Response, reference: str) -> HaltState:
    """Only Fides's own words end a wait. A gateway's 200, 403 or 404 says nothing about the request."""
    fields = _fields(reply)
    status, detail = reply.status_code, str(fields.get("detail"))
    if status == httpx.codes.OK and fields.get("id") == reference:
        return HaltState.RESUMED
    if reply.is_client_error:
        if not_paused := _NOT_PAUSED.match(detail):
            return HaltState.WAITING if not_paused[1] in _MAY_YET_PAUSE else HaltState.ENDED
        if _NO_REQUEST.match(detail):
            return HaltState.ENDED
        if _DEAD_TOKEN.match(detail):
            return HaltState.EXPIRED
    raise FidesFailedError(f"its address answered {status}, and did not say that the request goes on")


def _fields(reply: httpx.Response) -> dict[str, Any]:
    try:
        fields = reply.json()
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}
