"""Paging through a feed that is in order of time, whichever end comes first, while it changes.

A row's *rank* is the number of older rows. A new row changes no rank, and a removal only lowers ranks. So a
reader that goes from the highest rank down may meet a row twice, and never passes one by. Each page states
the feed's length, which gives the ranks of its rows at that moment.
"""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from itertools import accumulate
from typing import NamedTuple

import httpx

from ...http.api import ListShifted
from .asking import Page, Row

SLACK = 10.0
"""Seconds by which a row may be out of order, as when its transaction commits late."""
_ATTEMPTS = 8


class Unordered(Exception):
    """The feed is not in order of time, so no position in it means anything."""


class Ranked(NamedTuple):
    rank: int
    time: float
    row: Row


def time_of(row: Row, field: str = "created_at") -> float:
    try:
        moment = datetime.fromisoformat(row[field])
    except (KeyError, TypeError, ValueError):
        raise Unordered from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


class RankedPages:
    def __init__(self, page_at: Callable[[int], Page], first: Page) -> None:
        """`first` is the first of several pages."""
        self._page_at, self.size, self._total = page_at, len(first.rows), first.total
        span = time_of(first.rows[0]) - time_of(first.rows[-1])
        if abs(span) <= SLACK:
            span = time_of(first.rows[0]) - time_of(self._last_row())
        if abs(span) <= SLACK:
            raise Unordered
        self._newest_first = span > 0

    def holding(self, rank: int | None) -> list[Ranked]:
        """Return the page that has this rank, newest row first. None, or too high a rank, means the top."""

        def wanted() -> int:
            return self._total - 1 if rank is None else min(rank, self._total - 1)

        for _ in range(_ATTEMPTS):
            offset = self._total - 1 - wanted() if self._newest_first else wanted()
            number = max(offset, 0) // self.size + 1
            rows, start = self._rows(number), (number - 1) * self.size
            if not (self._total or rows):
                return []
            ranks = [
                self._total - 1 - at if self._newest_first else at for at in range(start, start + len(rows))
            ]
            if wanted() in ranks and len(rows) == min(self.size, self._total - start):
                return _in_order(list(map(Ranked, ranks, map(time_of, rows), rows)))
        raise ListShifted

    def downwards(self, below: int | None) -> Iterator[list[Ranked]]:
        """Yield, page by page, the rows under a rank. None means every row."""
        while below != 0 and (page := self.holding(None if below is None else below - 1)):
            yield [each for each in page if below is None or each.rank < below]
            below = page[-1].rank

    def around(self, moment: float, hint: int) -> Iterator[list[Ranked]]:
        """Yield pages, among which is every row of this time. The search begins at the rank `hint`."""
        # Rows at `high` and above are too new. Steps away from the hint double, until they would bisect.
        low, high, probe, step = -1, None, max(hint, 0), self.size
        while page := self.holding(probe):
            yield page
            newest, oldest = page[0], page[-1]
            if oldest.time > moment + SLACK:
                high = oldest.rank
                probe = max(high - step, (low + high) // 2)
            elif newest.time <= moment + SLACK and newest.rank < self._total - 1:
                low = newest.rank
                probe = low + step if high is None else min(low + step, (low + high) // 2)
            elif oldest.time < moment - SLACK:
                return
            else:
                high = oldest.rank
                break
            step *= 2
            if high is not None and high - low <= self.size:
                break
        for page in self.downwards(high):
            yield page
            if page[-1].time < moment - SLACK:
                return

    def _last_row(self) -> Row:
        for _ in range(_ATTEMPTS):
            if rows := self._rows(max(self._total - 1, 0) // self.size + 1):
                return rows[-1]
        raise ListShifted

    def _rows(self, number: int) -> list[Row]:
        """Return a page's rows, or none if the feed has become too short for it. Note the feed's length."""
        try:
            rows, self._total, _ = self._page_at(number)
        except httpx.HTTPStatusError as error:
            if error.response.status_code != 404 or number == 1:
                raise
            rows, self._total = [], self._page_at(1).total
        return rows


def _in_order(page: list[Ranked]) -> list[Ranked]:
    page.sort(key=lambda each: -each.rank)
    earliest = accumulate((each.time for each in page), min)
    if any(each.time > least + SLACK for each, least in zip(page, earliest, strict=True)):
        raise Unordered
    return page
