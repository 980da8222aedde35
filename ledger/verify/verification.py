"""Checking a whole ledger: one pass over the entries, in bounded memory, while writers go on.

The tree and the tables that decide behaviour are derived again from the entries, and compared with
what is stored and what was signed. A crash leaves no fault: an unsettled write is not one.

Nothing stored is trusted to have its column's type or a sane size: damage is reported, never raised.

A rollback, or a rewrite by whoever holds the signing key, shows only against an outside anchor.
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from ..errors import LedgerUnavailableError, NotGenuineError, QuietusError
from ..tlog.chain import key_chain
from ..tlog.checkpoint import Checkpoint
from ..tlog.entry import mentioned, parse_fields
from ..tlog.note import VerifierKey
from ..tlog.tree import EMPTY_ROOT, HASH_SIZE, Frontier, leaf_hash
from ..transaction import BODY, Reader
from .faults import Fault, Verification
from .key_check import key_faults

_PAGE = 5000
_MAX_FAULTS = 100
_MALFORMED = "this entry is signed, but is malformed or has a newer format than this Quietus reads"


def verify_log(
    read: Reader,
    trusted: Sequence[VerifierKey],
    anchors: Sequence[str],
    progress: Callable[[int, int], None] | None,
) -> Verification:
    try:
        return _verify(read, trusted, anchors, progress)
    except LedgerUnavailableError as error:
        if not _is_damage(error.__cause__):
            raise
        detail = "a table cannot be read: it is missing, corrupt, or holds text that is not UTF-8"
        return Verification(0, len(anchors), 0, (Fault("table_altered", None, detail),))


def _is_damage(error: BaseException | None) -> bool:
    """Return whether the error shows damaged content, and not a lock or a failing disk.

    The error for undecodable text has no code.
    """
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
    of_content = isinstance(error, sqlite3.DatabaseError) and not isinstance(error, sqlite3.ProgrammingError)
    return of_content and code in (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT)


def _verify(
    read: Reader,
    trusted: Sequence[VerifierKey],
    anchors: Sequence[str],
    progress: Callable[[int, int], None] | None,
) -> Verification:
    faults: list[Fault] = []
    with read() as view:
        note = view.checkpoint()
        # One is added here, since the database's own sum could overflow.
        size = view.sql.execute("SELECT coalesce(max(idx), -1) FROM entries").fetchone()[0] + 1
        if view.sql.execute("SELECT count(*) FROM head").fetchone()[0] > 1:
            faults.append(Fault("bad_checkpoint", None, "more than one checkpoint is stored as the latest"))
        try:
            chain = key_chain(view.rotations(), trusted)
        except QuietusError as error:
            chain = []
            faults.append(Fault("bad_rotation", None, str(error)))
        facts = dict(view.sql.execute("SELECT name, idx FROM standing").fetchall())
        unsettled = {row[0] for row in view.sql.execute("SELECT idx FROM unsettled").fetchall()}
        certified = view.sql.execute("SELECT idx, checkpoint FROM checkpoints").fetchall()

    def opened(text: str, kind: str, entry: int | None = None, *, latest: bool = False) -> Checkpoint | None:
        try:
            return Checkpoint.open(text, (chain[-1:] if latest else chain) or trusted)
        except NotGenuineError as error:
            faults.append(Fault(kind, entry, str(error)))
            return None

    head = opened(note, "bad_checkpoint", latest=True)
    outside = [anchor for text in anchors if (anchor := opened(text, "bad_anchor"))]
    kept = [
        (index, found) for index, text in certified if (found := opened(str(text), "bad_checkpoint", index))
    ]

    replay = _Replay({point.size for point in (head, *outside, *(point for _, point in kept)) if point})
    for page in _pages(read, size):
        replay.take(page)
        if progress:
            progress(replay.next_index, size)

    faults += _log_faults(replay, head, size)
    faults += _anchor_faults(replay, outside, size)
    if not replay.gaps and head and replay.roots.get(head.size) == head.root:
        faults += (Fault("entry_malformed", index, _MALFORMED) for index in replay.malformed)
        faults += _certificate_faults(replay, kept, {index for index, _ in certified})
        faults += _table_faults(replay, facts, unsettled, _stored_mentions(read, size))
    if not faults:  # The check of the keys relies on sound entries and tables.
        faults += islice(key_faults(read), _MAX_FAULTS)
    return Verification(size, len(anchors), len(unsettled), tuple(faults[:_MAX_FAULTS]))


class _Replay:
    """The tree and the tables, derived from the entries alone."""

    def __init__(self, sizes: set[int]) -> None:
        self._frontier = Frontier()
        self._sizes = sizes
        self.next_index = 0
        self.roots = {0: EMPTY_ROOT}
        self.gaps: list[int] = []
        self.malformed: list[int] = []
        self.wrong_leaves: list[int] = []
        self.wrong_nodes: list[int] = []
        self.facts: dict[str, int] = {}
        self.unsettled: set[int] = set()
        self.receipts: set[int] = set()
        self.mentions = 0

    def take(self, rows: list[tuple[int, bytes, bytes]]) -> None:
        frontier, mentions = self._frontier, list[tuple[str, int]]()
        for index, body, stored in rows:
            if index != self.next_index:
                _append_capped(self.gaps, min(index, self.next_index))
            self.next_index = index + 1
            hashes = frontier.append(leaf_hash(body))
            if hashes != stored:
                _append_capped(
                    self.wrong_nodes if stored[:HASH_SIZE] == hashes[:HASH_SIZE] else self.wrong_leaves, index
                )
            if frontier.size in self._sizes:
                self.roots[frontier.size] = frontier.root()
            try:
                fields = parse_fields(index, body)
                for subject in mentioned(fields):
                    mentions.append((subject, index))
                self._apply(index, fields)
            except (NotGenuineError, TypeError):
                _append_capped(self.malformed, index)
        self.mentions += _sum(mentions)

    def _apply(self, index: int, fields: dict[str, Any]) -> None:
        if "clears" in fields or "sets" in fields:
            for name in fields.get("clears", ()):
                self.facts.pop(name, None)
            for name in fields.get("sets", ()):
                self.facts[name] = index
        if fields["type"] == "write":
            self.unsettled.add(index)
        elif fields["type"] == "receipt":
            self.receipts.add(index)
        if "settles" in fields:
            self.unsettled.discard(fields["settles"])


def _append_capped(indexes: list[int], index: int) -> None:
    if len(indexes) < _MAX_FAULTS:
        indexes.append(index)


def _sum(mentions: Iterable[tuple[object, object]]) -> int:
    """Return a sum of hashes, to compare two sets of any size in any order.

    Python keys the hash of text anew in each process, so nobody can prepare a collision.
    """
    return sum([hash(f"{subject!r}/{index!r}") for subject, index in mentions])


def _pages(read: Reader, size: int) -> Iterator[list[tuple[int, bytes, bytes]]]:
    columns = f"idx, {BODY}, CAST(hashes AS BLOB)"
    query = f"SELECT {columns} FROM entries WHERE idx >= ? AND idx <= ? ORDER BY idx LIMIT ?"
    start = -(2**63)
    while start < size:
        with read() as view:
            page = view.sql.execute(query, (start, size - 1, _PAGE)).fetchall()
        if not page:
            return
        yield page
        start = page[-1][0] + 1


def _stored_mentions(read: Reader, size: int) -> int:
    query = "SELECT subject, idx FROM mentions WHERE (subject, idx) > (?, ?) ORDER BY subject, idx LIMIT ?"
    total, last = 0, ("", -1)
    while True:
        with read() as view:
            page = view.sql.execute(query, (*last, _PAGE)).fetchall()
            later = range(size, view.size())  # Appended since this check began.
        if not page:
            return total
        total += _sum([row for row in page if row[1] not in later] if later else page)
        last = page[-1]


def _log_faults(replay: _Replay, head: Checkpoint | None, size: int) -> Iterator[Fault]:
    for index in replay.gaps:
        yield Fault("entry_missing", index, "the log skips this entry")
    if head and size < head.size:
        yield Fault("entry_missing", size, f"the log ends here, but {head.size} entries were signed")
    if head and size > head.size:
        yield Fault("entry_unsigned", head.size, "the checkpoint does not cover the entries from here on")
    if head and replay.roots.get(head.size) == head.root:  # The signed entries are genuine.
        for index in sorted(replay.wrong_leaves + replay.wrong_nodes):
            if index < head.size:
                yield Fault("tree_altered", index, "the hashes stored with this entry are wrong")
    elif replay.wrong_leaves:
        for index in replay.wrong_leaves:
            yield Fault("entry_altered", index, "this entry is not what was recorded")
    elif head and not replay.gaps and size >= head.size:
        where = replay.wrong_nodes[0] if replay.wrong_nodes else None
        yield Fault("log_rewritten", where, "entries were changed and hashed again, at or before this point")


def _anchor_faults(replay: _Replay, anchors: Sequence[Checkpoint], size: int) -> Iterator[Fault]:
    for anchor in anchors:
        if anchor.size > size:
            yield Fault("rolled_back", size, f"an anchor shows that the log once had {anchor.size} entries")
        elif replay.roots.get(anchor.size) != anchor.root:
            yield Fault(
                "forked", anchor.size - 1, "the log up to this entry is not the one that an anchor shows"
            )


def _certificate_faults(
    replay: _Replay, kept: Sequence[tuple[int, Checkpoint]], stored: set[int]
) -> Iterator[Fault]:
    for index, checkpoint in kept:
        if checkpoint.size != index + 1 or replay.roots.get(checkpoint.size) != checkpoint.root:
            yield Fault("bad_checkpoint", index, "the checkpoint kept for this receipt is not of this log")
    for index in sorted(replay.receipts - stored):
        yield Fault("bad_checkpoint", index, "this receipt has lost its checkpoint")


def _table_faults(
    replay: _Replay, facts: dict[str, int], unsettled: set[int], mentions: int
) -> Iterator[Fault]:
    for name in sorted(replay.facts.keys() | facts.keys(), key=str):
        if replay.facts.get(name) != facts.get(name):
            fact = str(name).partition("/")[0]
            yield Fault("table_altered", replay.facts.get(name), f"a stored {fact} disagrees with the log")
    for index in sorted(replay.unsettled ^ unsettled):
        yield Fault("table_altered", index, "the list of unsettled writes disagrees with the log")
    if replay.mentions != mentions:
        yield Fault("table_altered", None, "the index of subjects disagrees with the log")
