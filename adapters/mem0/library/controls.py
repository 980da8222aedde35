"""Control rows, which show that a backend's empty listing means something.

A control row has no text and has long expired, so Mem0's reads leave it out, from 2.0.10 on. One that bears a
subject's id shows that the listing can see them. One that bears nobody's shows that the listing works at all.
"""

import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from ..backends import vectors

_NOBODY = "quietuscontrol"
_SAMPLE, _WITNESSES = 20, 5
_PATIENCE_SECONDS, _POLL_SECONDS = 1.5, 0.1


class Controls:
    """The control rows of one collection."""

    def __init__(self, embed: Callable[[], list[float]]) -> None:
        self._embed, self._lock = embed, threading.Lock()
        self._vector: list[float] | None = None
        self._awaited: dict[str, str] = {}
        """By id: the subject of each planted row that no listing has shown yet."""
        self.blind_to: set[str] = set()
        """The subjects whose control row could be fetched by its id, and was never listed."""

    def plant(self, vector_store: Any, subject: str, key: str) -> None:
        self._awaited[key] = subject
        self._insert(vector_store, subject, key)

    def listed(self, keys: list[str]) -> None:
        for key in keys:
            self.blind_to.discard(self._awaited.pop(key, ""))

    def remove(self, vector_store: Any, key: str) -> None:
        subject, row = self._awaited.pop(key, None), None
        try:
            row = vector_store.get(vector_id=key)
            if subject and row:
                self.blind_to.add(subject)
        finally:
            # Before version 2, an add may rewrite any row that its search finds, and so make a memory of it.
            if not (row and (row.payload or {}).get("data")):
                vector_store.delete(vector_id=key)

    def awaits(self, subject: str) -> bool:
        return subject in self._awaited.copy().values()

    def listing_works(self, vector_store: Any, *, may_write: bool, deadline: float | None = None) -> bool:
        """Return whether a listing by user shows a row that is known to be there.

        Any user's row will do. If none shows, a temporary row is made. The page is as long as a real
        listing's, because a backend may fail on the length alone.
        """
        with self._lock:
            sample = vectors.page(vector_store, None, _SAMPLE)
            users = dict.fromkeys(row["user_id"] for row in sample.values() if row.get("user_id"))
            # A backend that indexes late cannot delete a row at once. One is kept, as the next one's witness.
            leftovers = [key for key, row in sample.items() if _is_nobodys(row)]
            for key in sorted(leftovers)[1:] if may_write else ():
                with suppress(Exception):
                    vector_store.delete(vector_id=key)
            if any(_lists(vector_store, user) for user in list(users)[:_WITNESSES]):
                return True
            return may_write and self._shows_a_new_row(vector_store, deadline)

    def leave_witness(self, vector_store: Any) -> None:
        """Store a row and delete it. It stays only if the backend indexes late, which is when it is needed.

        Such a backend cannot show a new row in time, so once it is empty nothing would show that it works.
        """
        if not _lists(vector_store, _NOBODY):
            self._insert(vector_store, _NOBODY, key := str(uuid.uuid4()))
            vector_store.delete(vector_id=key)

    def _shows_a_new_row(self, vector_store: Any, deadline: float | None) -> bool:
        key, now = str(uuid.uuid4()), time.monotonic()
        until = now + min(_PATIENCE_SECONDS, _PATIENCE_SECONDS if deadline is None else (deadline - now) / 10)
        self._insert(vector_store, _NOBODY, key)
        try:
            while not (shown := _lists(vector_store, _NOBODY)) and time.monotonic() + _POLL_SECONDS < until:
                time.sleep(_POLL_SECONDS)
            return shown
        finally:
            vector_store.delete(vector_id=key)

    def _insert(self, vector_store: Any, subject: str, key: str) -> None:
        self._vector = self._vector or list(self._embed())
        payload = vectors.control_payload(subject, datetime.now(UTC))
        vector_store.insert(vectors=[self._vector], ids=[key], payloads=[payload])


def _lists(vector_store: Any, user: object) -> bool:
    return bool(vectors.page(vector_store, {"user_id": user}))


def _is_nobodys(row: dict[str, Any]) -> bool:
    return vectors.is_control(row) and row.get("user_id") == _NOBODY
