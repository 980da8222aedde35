"""Finding a subject's items in the batches that have not ended. Zep has no listing of one user's items.

Ended batches, which grow with the project, are never paged through. Items are only ever appended, so a
batch that had none of the subject's is next read from its last page.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import httpx

from .paging import Page, every_row, pages
from .session import Row, Session

_OPEN = ("draft", "invalid", "queued", "processing")
"""In the order in which a batch passes through them, so one that moves on is met again."""
ENDED = ("succeeded", "completed", "partial", "failed", "skipped", "canceled")


class OpenBatch(NamedTuple):
    id: str
    status: str | None
    theirs: list[Row]
    has_others: bool


@dataclass(frozen=True)
class Batches:
    session: Session
    id_field: str
    page_of_batches: Callable[[Row], Page]
    page_of_items: Callable[[str, Row], Page]
    get: Callable[[str], Row | None]

    def holding(self, is_theirs: Callable[[Row], bool]) -> list[OpenBatch]:
        """Return each batch that has not ended, and has an item that is the subject's."""
        progress, batches, found = self.session.progress, self._open(), []
        cursors = progress["batch_cursors"] = {
            name: cursor for name, cursor in progress.get("batch_cursors", {}).items() if name in batches
        }
        cleared = progress.setdefault("batches_cleared", [])
        for name in sorted(batches.keys() - set(cleared)):
            theirs, has_others = self._items(name, cursors, is_theirs)
            if theirs:
                found.append(OpenBatch(name, batches[name].get("status"), theirs, has_others))
            else:
                cleared.append(name)
        del progress["batches_cleared"]  # It serves only a reading that was cut short.
        return found

    def _open(self) -> dict[str, Row]:
        first = self.page_of_batches({})
        batches = {row[self.id_field]: row for row in first.rows}
        for status in _OPEN if first.cursor else ():
            batches.update((row[self.id_field], row) for row in every_row(partial(self._with_status, status)))
        known = self.session.query.ids("batch") - batches.keys()
        batches.update(self.session.each_survivor("batch", known, self._unless_ended))
        return {name: row for name, row in batches.items() if row.get("status") not in ENDED}

    def _with_status(self, status: str, parameters: Row) -> Page:
        return self.page_of_batches({**parameters, "status": status})

    def _unless_ended(self, name: str) -> Row | None:
        return row if (row := self.get(name)) and row.get("status") not in ENDED else None

    def _items(self, name: str, cursors: Row, is_theirs: Callable[[Row], bool]) -> tuple[list[Row], bool]:
        """Return the subject's items in a batch, and whether it has anybody else's."""
        theirs: list[Row] = []
        has_others = name in cursors
        try:
            for page in pages(partial(self.page_of_items, name), cursors.get(name)):
                own = list(filter(is_theirs, page.rows))
                theirs += own
                has_others |= len(own) < len(page.rows)
                if page.cursor and not theirs:
                    cursors[name] = page.cursor
        except httpx.HTTPStatusError:
            cursors.pop(name, None)  # It may have expired.
            raise
        return theirs, has_others
