"""Finding a subject's rows in a feed: a list of the whole project's rows, which has no filter.

The feed is read once into an index, and after that only down to the stored position. The index says where
to look, and never what is there: an answer has only rows that the feed has just shown, and comes only after
a sweep that began in the same call has ended. A position is stored with the notes that it vouches for, so
any process may go on from it, and an older one that overwrites it costs only time.

A row can be put in among those that are indexed. Their count then rises, unless others went meanwhile, and
then only a new reading of the whole feed can find it. So once an indexed row has gone, an answer that must
have every row waits for such a reading. It serves everybody who was waiting when it began.

A feed of one page, or one that is not in order of time, is read whole at each call.
"""

import math
import os
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from ...copies import Obstacle, OutOfTime
from ...feed_index import FeedIndex, Notes
from ...http.api import Api, ListShifted
from .asking import Row, ask, objects, page, whole_list
from .ranks import SLACK, Ranked, RankedPages, Unordered, time_of

PENDING = "pending"
"""The key of the rows that may yet change. Each call reads them again."""
_ROWS_PER_COMMIT = 1000
_PAGES_IN_OVERTIME = 3

_backlog_locks: dict[tuple[int, str], threading.Lock] = {}
"""By process, since a fork may inherit one that is held, and by the index's name."""


class NotOurProject(Obstacle):
    remedy = "Quietus reads history and events only in the project that it governs. Use a key to that project"


@dataclass(frozen=True)
class Feed:
    line: str
    keys_of: Callable[[Row], Collection[str]]
    """Returns the keys under which a row is to be found."""
    size_parameter: str = "page_size"
    by_id: str | None = None
    """The request for one row, which may still answer once the feed has dropped it."""
    is_whole: Callable[[Row], bool] = lambda row: True
    """Whether a listed row has all of its fields. If not, it is asked for by id."""


class Found(NamedTuple):
    rows: list[Row]
    is_complete: bool = True
    """False if time ran out after some rows had been found."""


@dataclass(frozen=True)
class _Position:
    indexed_before: float | None = None
    """Every row from before this time is in the index."""
    indexed_rows: int = 0
    """How many rows those were. If there are ever more, some were put in out of order."""
    below: int | None = None
    """While a sweep is under way: the rank under which it has yet to read."""
    next_before: float | None = None
    next_rows: int | None = None
    """What the first two become when that sweep ends."""
    readings: int = 0
    """How many readings of the whole feed have begun."""
    oldest: str | None = None
    """The id of the oldest row when the last of them began. Any expiry changes it."""
    has_lost_rows: bool = False
    """Whether a row is known to have gone since then."""

    def emptied(self) -> "_Position":
        return _Position(readings=self.readings)

    @property
    def has_backlog(self) -> bool:
        return self.indexed_before is None or self.below is not None

    def past(self, each: Ranked) -> "_Position":
        """Return the position once a sweep has read this row. The sweep has ended if `below` is None."""
        changed = max(each.time, time_of(each.row, "updated_at")) if each.row.get("updated_at") else each.time
        before, rows = self.indexed_before, self.indexed_rows
        next_before = each.time - SLACK if self.next_before is None else self.next_before
        next_rows = each.rank + 1 if self.next_rows is None and changed < next_before else self.next_rows
        if before is not None and changed < before:
            if each.rank < rows:
                ended = (
                    self._ended(before, rows) if next_rows is None else self._ended(next_before, next_rows)
                )
                return replace(ended, has_lost_rows=self.has_lost_rows or each.rank + 1 < rows)
            before = None
        if each.rank == 0:
            return self._ended(next_before, next_rows or 0)
        return replace(
            self, indexed_before=before, below=each.rank, next_before=next_before, next_rows=next_rows
        )

    def _ended(self, before: float, rows: int) -> "_Position":
        return replace(
            self, indexed_before=before, indexed_rows=rows, below=None, next_before=None, next_rows=None
        )


class FeedReader:
    def __init__(
        self, api: Api, feed: Feed, name: str, index: FeedIndex, deadline: float, waits: dict[str, int]
    ) -> None:
        """`waits` lasts between attempts. By feed, it has the count of readings when a wait for one began."""
        self._waits = waits
        self._api, self._feed, self._name, self._index, self._deadline = api, feed, name, index, deadline
        self._page_at = partial(page, api, feed.line, deadline=deadline, size=feed.size_parameter)

    def find(self, keys: set[str], *, some_will_do: bool) -> Found:
        """Return the rows that the feed has now under any of these keys.

        With `some_will_do`, a search that has found a row leaves half of its time to the reads that follow.
        """
        first = self._page_at(1)
        if first.has_next:
            with suppress(Unordered):
                return self._find_by_index(RankedPages(self._page_at, first), keys, some_will_do)
        listed = whole_list(lambda number: first if number == 1 else self._page_at(number), steady=True)
        rows = {str(row["id"]): row for row in map(self._whole, listed) if self._is_under(row, keys)}
        notes = self._index.find(keys)
        for _, row_id in notes:
            if row_id not in rows and (row := self._by_id(row_id)) and self._is_under(row, keys):
                rows[row_id] = row
        if gone := [(key, row_id) for key, row_id in notes if row_id not in rows]:
            # Should the rows come back, they are indexed again.
            self._index.add({}, asdict(self._position().emptied()))
            self._index.remove(gone)
        return Found(list(rows.values()))

    def _find_by_index(self, pages: RankedPages, keys: set[str], some_will_do: bool) -> Found:
        line, position = self._feed.line, self._position()
        if position == position.emptied():
            self._waits.setdefault(line, position.readings)
        found = self._look_up(pages, keys, some_will_do)
        if not found.is_complete or (found.rows and some_will_do):
            return found
        position = self._position()
        if position.readings > self._waits.get(line, position.readings) or _is_intact(position, pages):
            return found
        self._waits[line] = position.readings
        try:
            with self._turn():
                if self._position().readings <= position.readings:
                    self._sweep(pages, position.emptied())
            return self._look_up(pages, keys, some_will_do)
        except OutOfTime:
            if not found.rows:
                raise
            return Found(found.rows, is_complete=False)

    def _look_up(self, pages: RankedPages, keys: set[str], some_will_do: bool) -> Found:
        if (position := self._position()).has_backlog:
            with self._turn():
                if (position := self._position()).has_backlog:
                    position = self._sweep(pages, position)
        self._sweep(pages, position)
        self._read_again(pages, {PENDING}, [])
        rows: list[Row] = []
        enough_at = (time.monotonic() + self._deadline) / 2 if some_will_do else math.inf
        try:
            self._read_again(pages, keys, rows, enough_at)
        except OutOfTime:
            if not rows:
                raise
            return Found(rows, is_complete=False)
        return Found(rows)

    def _position(self) -> _Position:
        return _Position(**self._index.position() or {})

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Let one thread at a time read a backlog, so that a batch of erasures pays for it once."""
        lock = _backlog_locks.setdefault((os.getpid(), self._name), threading.Lock())
        if not lock.acquire(timeout=max(self._deadline - time.monotonic(), 0)):
            raise OutOfTime
        try:
            yield
        finally:
            lock.release()

    def _sweep(self, pages: RankedPages, position: _Position) -> _Position:
        """Index the rows down to those that are indexed already, from the top or from where it stopped."""
        stored, notes, unstored = position, dict[tuple[str, str], Any](), 0
        if position == position.emptied():
            position = _Position(readings=position.readings + 1, oldest=_oldest(pages))
        # A page's length may be a few rows behind its contents, so a resumed sweep reads some rows again.
        start = None if position.below is None else position.below + pages.size // 10
        try:
            for number, ranked in enumerate(pages.downwards(start), 1):
                for each in ranked:
                    place = [each.time, each.rank, position.readings]
                    notes.update(self._notes_of(self._whole(each.row), place))
                    if (position := position.past(each)).below is None:
                        return position
                if (unstored := unstored + len(ranked)) >= _ROWS_PER_COMMIT:
                    self._index.add(notes, asdict(position))
                    stored, notes, unstored = position, {}, 0
                if number >= _PAGES_IN_OVERTIME and time.monotonic() > self._deadline:
                    raise OutOfTime
            return (position := position.emptied())  # The feed was emptied meanwhile.
        finally:
            if notes or position != stored:
                self._index.add(notes, asdict(position))

    def _read_again(
        self, pages: RankedPages, keys: set[str], rows: list[Row], enough_at: float = math.inf
    ) -> None:
        """Add to `rows` each indexed row that is still under these keys, and bring its notes up to date."""
        notes = self._index.find(keys)
        places = {row_id: place for (_, row_id), place in notes.items()}
        current: dict[tuple[str, str], Any] = {}
        seen: set[str] = set()
        try:
            for row_id, listed in _locate(pages, places):
                if not listed:
                    self._note_loss(places[row_id])
                if row := self._whole(listed) if listed else self._by_id(row_id):
                    current.update(self._notes_of(row, places[row_id]))
                    if self._is_under(row, keys):
                        rows.append(row)
                seen.add(row_id)
                if rows and len(seen) < len(places) and time.monotonic() > enough_at:
                    raise OutOfTime
        finally:
            if PENDING in keys:  # Only such a row gains keys. They are stored before it loses this one.
                self._index.add(
                    {each: at for each, at in current.items() if (PENDING, each[1]) not in current}
                )
            self._index.remove([each for each in notes if each[1] in seen and each not in current])

    def _note_loss(self, place: list[Any]) -> None:
        """Note that a row has gone, unless the last reading already did without it."""
        position = self._position()
        if place[2:] == [position.readings] and not position.has_lost_rows:
            self._index.add({}, asdict(replace(position, has_lost_rows=True)))

    def _notes_of(self, row: Row, place: list[Any]) -> Notes:
        return {(key, str(row["id"])): place for key in self._feed.keys_of(row)}

    def _is_under(self, row: Row, keys: set[str]) -> bool:
        return not keys.isdisjoint(self._feed.keys_of(row))

    def _whole(self, row: Row) -> Row:
        if self._feed.is_whole(row):
            return row
        if not (whole := self._by_id(str(row["id"]))):
            raise ListShifted
        return whole

    def _by_id(self, row_id: str) -> Row | None:
        line = self._feed.by_id
        answer = ask(self._api, line, row_id, deadline=self._deadline) if line else None
        return None if answer is None else objects([answer])[0]


def _oldest(pages: RankedPages) -> str | None:
    return str(ranked[-1].row["id"]) if (ranked := pages.holding(0)) else None


def _is_intact(position: _Position, pages: RankedPages) -> bool:
    return not position.has_lost_rows and position.oldest == _oldest(pages)


def _locate(pages: RankedPages, places: Mapping[str, Any]) -> Iterator[tuple[str, Row | None]]:
    """Yield each id with its row, or with None if the feed no longer has it.

    A place is a row's time, the rank that it had when it was indexed, and the count of readings then.
    """
    waiting, fall = set(places), 0
    for row_id, (moment, rank, *_) in sorted(places.items(), key=lambda item: item[1], reverse=True):
        for ranked in pages.around(moment, rank - fall) if row_id in waiting else ():
            for each in ranked:
                if (listed_id := str(each.row["id"])) in waiting:
                    waiting.remove(listed_id)
                    fall = places[listed_id][1] - each.rank
                    yield listed_id, each.row
            if row_id not in waiting:
                break
        if row_id in waiting:
            waiting.remove(row_id)
            yield row_id, None
