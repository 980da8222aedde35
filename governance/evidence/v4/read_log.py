"""The read log: what its entries show, beside what the producer says of the sealed records.

The entries say how many records there must be, and which can have expired. A statement that does not add
up to them is refused.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from sqlite3 import Connection
from typing import Any

from ..v1.sections import Days
from ..v1.tables import Fields, Row

DAMAGE = "missing", "altered"
STATES = "intact", "expired", "erased", *DAMAGE
TYPES = "reader", "reads", "reader_end", "read_gap"

_TABLES = """
CREATE TABLE read_logs (store PRIMARY KEY, began, days);
CREATE TABLE read_gaps (name PRIMARY KEY, idx, store, reason, start, ended, count);
CREATE TABLE readers (session PRIMARY KEY, idx, store, logs, through);
CREATE TABLE batches (idx INTEGER PRIMARY KEY, at, store, first, expires, records, unowned);
"""


@dataclass(frozen=True)
class ReadCheck:
    """The producer's word on the records of the period's batches."""

    records: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    """For each store, how many are in each state."""
    damaged: Sequence[tuple[int, int, int]] = ()
    """A batch's index, and how many of its records are missing and altered."""
    by_token: Sequence[tuple[str, str, int, int]] = ()
    """A store, a token's name or nothing, and the counts of its reads and of the memories in them."""

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> "ReadCheck":
        return cls(
            {
                store: {name: _count(counts[name]) for name in STATES}
                for store, counts in dict(fields["records"]).items()
            },
            [(_count(index), _count(gone), _count(changed)) for index, gone, changed in fields["damaged"]],
            [("" + store, "" + name, _count(a), _count(b)) for store, name, a, b in fields["by_token"]],
        )

    @property
    def damage(self) -> int:
        return sum(counts[name] for counts in self.records.values() for name in DAMAGE)


def is_within(batch: Fields, days: Days) -> bool:
    return bool(days[0] <= batch["at"][:10] and batch["first"][:10] <= days[1])


class ReadLog:
    def __init__(self, sql: Connection, days: Days, check: ReadCheck) -> None:
        self._sql, self._days, self.check = sql, days, check
        sql.executescript(_TABLES)

    def take(self, index: int, entry: Fields) -> None:
        run, kind = self._sql.execute, entry["type"]
        for fact in entry.get("clears", ()):
            run("DELETE FROM readers WHERE session = ?", (fact.removeprefix("reader/"),))
            run("DELETE FROM read_gaps WHERE name = ?", (fact,))
        if kind == "read_gap":
            gap = entry["store"], entry["reason"], entry["start"], entry["end"], entry.get("count")
            self._note_gap(entry["sets"][0], index, *gap)
        elif "through" in entry:
            reader = entry["session"], index, entry["store"], entry.get("logs", True), entry["through"]
            run("INSERT OR REPLACE INTO readers VALUES (?, ?, ?, ?, ?)", reader)
        if "began" in entry:
            log = entry["store"], entry["began"], entry["days"]
            run("INSERT OR REPLACE INTO read_logs VALUES (?, ?, ?)", log)
        if kind == "reads" and is_within(entry, self._days):
            counts = len(entry["digests"]), entry["unowned"]
            batch = index, entry["at"], entry["store"], entry["first"], entry["expires"], *counts
            run("INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?, ?)", batch)

    def take_restore(self, index: int, entry: Fields, backed_up_at: str) -> None:
        """Note a gap in every store's log, since the journal holds no reads."""
        self._note_gap(index, index, None, "restore", backed_up_at, entry["at"], None)

    def adds_up(self, as_of: str) -> bool:
        """Whether the producer's word accounts for each record that the entries commit to."""
        run, said = self._sql.execute, self.check.records
        query = "SELECT store, sum(records), sum(records * (expires <= ?)) FROM batches GROUP BY store"
        logged, listed = run(query, (as_of,)).fetchall(), Counter[str]()
        for index, *damage in self.check.damaged:
            batch = run("SELECT store, records FROM batches WHERE idx = ?", (index,)).fetchone()
            if not batch or sum(damage) > batch[1]:
                return False
            listed[batch[0]] += sum(damage)
        return said.keys() == {store for store, *_ in logged} and all(
            sum(said[store].values()) == records
            and said[store]["expired"] <= due
            and listed[store] <= sum(said[store][name] for name in DAMAGE)
            for store, records, due in logged
        )

    def logs(self) -> Iterator[Row]:
        batches = "SELECT count(*) FROM batches WHERE store = read_logs.store"
        return self._sql.execute(f"SELECT *, ({batches}) FROM read_logs ORDER BY began, store")

    def batches(self) -> Iterator[Row]:
        return self._sql.execute("SELECT * FROM batches ORDER BY idx")

    def records(self) -> Iterator[Row]:
        for store, counts in sorted(self.check.records.items()):
            yield store, sum(counts.values()), *(counts[name] for name in STATES)

    def damaged(self) -> Iterator[Row]:
        query = "SELECT idx, store, first, at FROM batches WHERE idx = ?"
        for index, *damage in self.check.damaged:
            yield *self._sql.execute(query, (index,)).fetchone(), *damage

    def by_token(self) -> Iterator[Row]:
        return ((store, token or None, *counts) for store, token, *counts in self.check.by_token)

    def gaps(self) -> Iterator[Row]:
        query = """
            SELECT idx, store, reason, start, ended, count FROM read_gaps
                WHERE ended >= ? AND substr(start, 1, 10) <= ?
            UNION ALL SELECT min(idx), store, 'unowned', min(first), max(at), sum(unowned) FROM batches
                WHERE unowned GROUP BY store
            ORDER BY 1
        """
        return self._sql.execute(query, self._days)

    def readers(self) -> Iterator[Row]:
        rows = self._sql.execute("SELECT idx, store, logs, through FROM readers ORDER BY idx")
        return ((index, store, bool(logs), through) for index, store, logs, through in rows)

    def _note_gap(self, *gap: object) -> None:
        self._sql.execute("INSERT OR REPLACE INTO read_gaps VALUES (?, ?, ?, ?, ?, ?, ?)", gap)


def _count(value: object) -> int:
    if type(value) is not int or not 0 <= value < 2**63:
        raise ValueError("not a count")
    return value
