"""How much of a history file has been attributed, so that each row is attributed once.

A row is *settled* once the ledger gives its memory an owner in this store, which it never takes back. The
file keeps a high-water mark for each ledger and store, and a list of the rows below it that are not settled.

SQLite may reuse and renumber row ids, but it keeps their order. So the mark is the highest that is left of a
few settled rows, the *anchors*. A ledger that lacks one is an older copy, so all is read again.
"""

import json
import sqlite3
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, suppress
from typing import NamedTuple

from ..calls import as_minted
from ..copies import Attribute, Attribution
from .indexes import AMONG, LARGE

Connect = Callable[[], AbstractContextManager[sqlite3.Connection]]

_ROWS = "SELECT rowid, id, memory_id FROM history WHERE memory_id NOTNULL AND"


class _Row(NamedTuple):
    position: int
    id: str | None
    memory: str


def unsettled(
    connect: Connect, attribute: Attribute, basis: str, known: Collection[str], *, may_write: bool
) -> Attribution:
    """Attribute the memories that are not settled and not among `known`, and move the mark up."""
    anchors, pending, new = _read(connect, basis)
    ledger = attribute("memory", {row.memory for row in (*anchors, *pending, *new)})
    if not not_placed_here(ledger).isdisjoint(row.memory for row in anchors):
        anchors, pending, new = _read(connect, None)
        ledger = attribute("memory", {row.memory for row in new})
    if may_write and len(pending) + len(new) > LARGE:
        rows, unplaced = sorted({*pending, *new}), not_placed_here(ledger)
        # The ledger gives the subject's ids in one spelling, so a row in another must be met each time.
        left = {row for row in rows if row.memory in unplaced or as_minted(row.memory) != row.memory}
        settled = [row for row in rows if row not in left]
        if len(settled) > LARGE and all(row.id for row in rows):
            spread = [settled[-(1 << power)] for power in range(len(settled).bit_length())]
            _save(connect, basis, {*spread, *sorted(anchors)[-1:], *sorted(anchors)[::2]}, left)
    return Attribution(
        ledger.own.difference(known), ledger.unowned.difference(known), ledger.elsewhere.difference(known)
    )


def not_placed_here(ledger: Attribution) -> set[str]:
    return ledger.unowned | ledger.elsewhere


def _read(connect: Connect, basis: str | None) -> tuple[list[_Row], list[_Row], list[_Row]]:
    """Return the anchors that are left, the rows that were not settled, and the rows above the mark."""
    with connect() as connection, connection:
        connection.execute("BEGIN")
        saved = None
        if connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'quietus_progress'").fetchall():
            query = "SELECT anchors, pending FROM quietus_progress WHERE basis = ?"
            saved = connection.execute(query, (basis,)).fetchone()
        anchors, pending = (
            list(map(_Row._make, connection.execute(f"{_ROWS} id {AMONG}", (ids,))))
            for ids in saved or ("[]", "[]")
        )
        above = f"rowid > {max(anchors).position}" if anchors else "1"
        return anchors, pending, list(map(_Row._make, connection.execute(f"{_ROWS} {above}")))


def _save(connect: Connect, basis: str, anchors: Collection[_Row], pending: Collection[_Row]) -> None:
    lists = [json.dumps([row.id for row in rows]) for rows in (anchors, pending)]
    with suppress(sqlite3.OperationalError), connect() as connection, connection:  # It only saves time.
        connection.execute("BEGIN IMMEDIATE")
        connection.execute(
            "CREATE TABLE IF NOT EXISTS quietus_progress (basis TEXT PRIMARY KEY, anchors TEXT, pending TEXT)"
        )
        connection.execute("INSERT OR REPLACE INTO quietus_progress VALUES (?, ?, ?)", (basis, *lists))
