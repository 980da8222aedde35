"""Who could act, and who agreed: the limits of tokens, approvals by pair, and what was done alone."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from sqlite3 import Connection

from ..v1.history import History
from ..v1.sections import Days
from ..v1.tables import Fields, Row, Section, Table, dump

_MORE_COLUMNS = {
    "grant": ("stores", "subject_prefix", "expires", "made_by"),
    "receipt": ("approval", "alone"),
}
_ASKING = "entry", "at", "id", "action", "asked_by", "claimed", "askers", "request", "expires"
_ANSWER = "approved_at", "approved_by", "alone", "outcome", "ended_at"
_TABLES = f"""
CREATE TABLE more_columns (idx INTEGER PRIMARY KEY, row);
CREATE TABLE askings (id PRIMARY KEY, idx, at, row, {", ".join(_ANSWER)});
"""


class Principals:
    def __init__(self, sql: Connection, history: History, days: Days) -> None:
        self._sql, self._history, self._days = sql, history, days
        sql.executescript(_TABLES)
        self._approvals = Counter[tuple[str, str]]()
        """For each asker and approver, in the period. The holder of the keys has an empty name."""

    def take(self, index: int, entry: Fields) -> None:
        run, kind, get = self._sql.execute, entry["type"], entry.get
        if any(more := [get(name) for name in _MORE_COLUMNS.get(kind, ())]):
            run("INSERT INTO more_columns VALUES (?, ?)", (index, dump(more)))
        if get("alone"):
            about = kind, entry["alone"], get("id") or get("request"), get("subjects"), get("actor")
            self._history.note("alone", index, entry, *about)
        if kind == "approval_rule":
            self._history.note("approval_rules", index, entry, entry["approvals"], get("seconds"))
        elif kind == "approval_request":
            asking = entry["id"], index, entry["at"], dump([get(name) for name in _ASKING[2:]])
            run("INSERT OR REPLACE INTO askings (id, idx, at, row) VALUES (?, ?, ?, ?)", asking)
        elif kind == "approval":
            answer = entry["at"], get("actor"), get("alone"), entry["id"]
            run("UPDATE askings SET approved_at = ?, approved_by = ?, alone = ? WHERE id = ?", answer)
            if self._days[0] <= entry["at"][:10] <= self._days[1]:
                self._approvals["" + (get("asked_by") or ""), "" + (get("actor") or "")] += 1
        elif kind == "approval_end":
            end = entry["outcome"], entry["at"], entry["id"]
            run("UPDATE askings SET outcome = ?, ended_at = ? WHERE id = ?", end)

    def widened(self, section: Section) -> Section:
        """Return the section with each grant's limits, and each receipt's approval."""
        return replace(section, tables=[self._widened(each) for each in section.tables])

    def section(self) -> Section:
        tables = [
            Table(
                "rules",
                "How many people it takes",
                "Every change of the rule, whatever the period. Before the first, one person was enough.",
                "Whoever holds the ledger's keys can change the rule.",
                ("entry", "at", "approvals", "seconds"),
                lambda: self._history.noted("approval_rules", "0000-01-01", "9999-12-31"),
                whole=True,
            ),
            Table(
                "pairs",
                "Approvals by pair",
                "Who approved whose actions in the period, out of all of that asker's that were approved, "
                "and how many went the other way. A pair is marked, and comes first, if each of the two gave "
                "more than half of the approvals that the other got.",
                "A mark proves no collusion: a team of two always has it. A token names no person, so one "
                "person with two tokens looks like two. An empty approver is the holder of the keys.",
                ("asked_by", "approved_by", "approvals", "out_of", "returned", "mostly_each_other"),
                self._pairs,
                whole=True,
            ),
            Table(
                "askings",
                "Actions that waited for a second person",
                "Those that were open at any time in the period, as they stand now.",
                "What the preview showed is sealed, and is not here. A claimed name is the caller's word.",
                (*_ASKING, *_ANSWER),
                self._askings,
            ),
            Table(
                "alone",
                "Done alone",
                "What was done in the period without two tokens, while the rule asked for two people: by the "
                "holder of the keys, in Python or on the command line, or by the schedule's retention.",
                "The log does not say which person held the keys.",
                ("entry", "at", "type", "by", "id", "subjects", "actor"),
                lambda: self._history.noted("alone", *self._days),
            ),
        ]
        return Section("approvals", "Two people", tables)

    def _widened(self, table: Table) -> Table:
        if table.name == "receipts":
            return self._with_columns(table, _MORE_COLUMNS["receipt"])
        if table.name != "grants":
            return table
        grants = self._with_columns(table, _MORE_COLUMNS["grant"])
        expiry = grants.columns.index("expires")
        return replace(
            grants,
            says=f"{table.says} An empty limit is no limit.",
            limit=f"{table.limit} Who made a token is the operator's word.",
            rows=lambda: (row for row in grants.rows() if str(row[expiry] or "9999") >= self._days[0]),
        )

    def _with_columns(self, table: Table, more: tuple[str, ...]) -> Table:
        return replace(table, columns=(*table.columns, *more), rows=partial(self._rows, table, len(more)))

    def _rows(self, table: Table, width: int) -> Iterator[Row]:
        entry = table.columns.index("entry")
        for row in table.rows():
            more = self._sql.execute("SELECT row FROM more_columns WHERE idx = ?", (row[entry],)).fetchone()
            yield *row, *(json.loads(more[0]) if more else [None] * width)

    def _pairs(self) -> list[Row]:
        given, got = self._approvals, Counter[str]()
        for (asker, _), count in given.items():
            got[asker] += count
        rows: list[Row] = []
        for (asker, approver), count in sorted(given.items()):
            returned = given[approver, asker] if asker and approver else 0
            marked = 2 * count > got[asker] and 2 * returned > got[approver]
            rows.append((asker or None, approver or None, count, got[asker], returned, marked))
        return sorted(rows, key=lambda row: not row[-1])

    def _askings(self) -> Iterator[Row]:
        query = (
            f"SELECT idx, at, row, {', '.join(_ANSWER)} FROM askings "
            "WHERE (ended_at IS NULL OR ended_at >= ?) AND substr(at, 1, 10) <= ? ORDER BY idx"
        )
        for index, at, row, *answer in self._sql.execute(query, self._days):
            yield index, at, *json.loads(row), *answer
