"""Which writes, memories and subjects belong to simulations. In any doubt, they are real.

- A write is simulated if it is an add that says so, a named person's part in one, an add whose every source
  is simulated, or an update or a delete of simulated memories alone.
- A memory is simulated if such an add made it, and no real add names it.
- A subject is simulated if it has simulated writes, and the log shows nothing else of it. Only then do its
  erasures leave the register. `doctor`'s subjects are known by their receipts.

A later entry can make an earlier one real, so nothing is decided before `finish`. It reads the tables of
version 1's trails, which have every write.
"""

import json
from collections.abc import Iterable, Iterator
from sqlite3 import Connection

from ..v1.sections import Days
from ..v1.tables import Fields, Row

RUNS = "simulation", "probe", "first", "last", "writes"
WRITES = "entry", "at", "simulation", "how", "effect", "result", "actor", "subjects"
KEPT = "subject", "entry", "why"

_UNKNOWN_SUBJECTS = "nobody", "anybody"
_OF_CHOSEN_MEMORIES = "memory", "retention", "correction"
_SIGNS_OF_A_PERSON = "hold", "restriction", "filed_rows"
_TABLES = """
CREATE TABLE marks (idx INTEGER PRIMARY KEY, simulation, how);
CREATE TABLE made (memory PRIMARY KEY, idx, simulation) WITHOUT ROWID;
CREATE TABLE sources (idx, memory, PRIMARY KEY (idx, memory)) WITHOUT ROWID;
CREATE TABLE marked_subjects (subject PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE probe_subjects (subject PRIMARY KEY, reused) WITHOUT ROWID;
CREATE TABLE real_subjects (subject PRIMARY KEY, idx, why) WITHOUT ROWID;
CREATE TABLE found_rows (idx, subject, memory);
CREATE TABLE unfinished (subject PRIMARY KEY, idx) WITHOUT ROWID;
CREATE TABLE aliases (idx, subject);
CREATE TABLE simulated_subjects (subject PRIMARY KEY) WITHOUT ROWID;
"""
_EFFECT = "json_extract(fields, '$[0]')"
_MARK_PROBES = f"""
INSERT OR IGNORE INTO marks SELECT idx, NULL, 'probe' FROM owners CROSS JOIN probe_subjects USING (subject)
    CROSS JOIN events USING (idx) WHERE {_EFFECT} = 'write' AND idx < coalesce(reused, idx + 1);
UPDATE marks SET how = 'probe' WHERE idx IN (
    SELECT idx FROM owners CROSS JOIN probe_subjects USING (subject) WHERE idx < coalesce(reused, idx + 1));
INSERT OR IGNORE INTO made SELECT memory, idx, simulation FROM marks CROSS JOIN touches USING (idx)
    WHERE how = 'probe' ORDER BY idx;
"""
_DROP_REAL_MEMORIES = f"""
DELETE FROM made WHERE memory IN (
    SELECT memory FROM touches CROSS JOIN made USING (memory) CROSS JOIN events ON events.idx = touches.idx
    WHERE touches.idx NOT IN (SELECT idx FROM marks)
        AND (touches.idx < made.idx OR {_EFFECT} IN ('write', 'unclassified')))
"""
_DROP_REAL_WRITES = """
DELETE FROM marks WHERE EXISTS (
    SELECT 1 FROM (
        SELECT memory FROM touches WHERE idx = marks.idx
        UNION ALL SELECT memory FROM sources WHERE idx = marks.idx
    ) WHERE memory NOT IN (SELECT memory FROM made))
"""
_DECIDE = f"""
INSERT INTO marks SELECT idx, min(simulation), 'change'
    FROM events CROSS JOIN touches USING (idx) LEFT JOIN (SELECT memory, simulation FROM made) USING (memory)
    WHERE {_EFFECT} IN ('update', 'delete') AND idx NOT IN (SELECT idx FROM marks)
    GROUP BY idx HAVING min(memory IN (SELECT memory FROM made));
INSERT OR IGNORE INTO real_subjects SELECT subject, idx, 'real_write'
    FROM owners CROSS JOIN marked_subjects USING (subject) CROSS JOIN events USING (idx)
    WHERE idx NOT IN (SELECT idx FROM marks) AND {_EFFECT} IN ('write', 'update', 'unclassified')
    ORDER BY idx;
INSERT OR IGNORE INTO real_subjects SELECT subject, idx, 'other_rows' FROM (
        SELECT subject, idx, memory
            FROM owners CROSS JOIN marked_subjects USING (subject) CROSS JOIN touches USING (idx)
        UNION ALL SELECT subject, idx, memory FROM found_rows
    ) WHERE memory NOT IN (SELECT memory FROM made) ORDER BY idx;
INSERT OR IGNORE INTO real_subjects SELECT subject, idx, 'not_listed' FROM unfinished;
INSERT INTO simulated_subjects SELECT subject FROM marked_subjects EXCEPT SELECT subject FROM real_subjects
    UNION SELECT subject FROM probe_subjects WHERE reused IS NULL;
"""
_DROP_ALIASES = """
INSERT OR IGNORE INTO real_subjects SELECT subject, idx, 'alias' FROM aliases
    WHERE idx IN (SELECT idx FROM aliases WHERE subject NOT IN simulated_subjects) ORDER BY idx
"""
_DROP_REAL_SUBJECTS = """
DELETE FROM simulated_subjects WHERE subject IN (SELECT subject FROM real_subjects WHERE why = 'alias')
"""


class Simulations:
    def __init__(self, sql: Connection) -> None:
        self._sql = sql
        sql.executescript(_TABLES)
        self._is_used = False

    def take(self, index: int, entry: Fields) -> None:
        kind, subjects = entry["type"], entry.get("subjects") or []
        if kind == "write":
            self._take_write(index, entry)
        elif kind == "outcome":
            self._note_made(entry["settles"], entry)
        elif kind == "receipt":
            self._take_receipt(index, entry)
        elif kind == "fence":
            self._take_erasure(index, subjects)
            begun = ((each, index) for each in subjects)  # Until its receipt, any store may be unread.
            self._sql.executemany("INSERT OR IGNORE INTO unfinished VALUES (?, ?)", begun)
        elif kind == "inventory" and entry["found"] and entry["of"] not in _OF_CHOSEN_MEMORIES:
            if "rows" in entry:
                rows = ((index, subject, row) for subject in subjects for row in entry["rows"])
                self._sql.executemany("INSERT INTO found_rows VALUES (?, ?, ?)", rows)
            else:
                self._are_real(index, subjects, "other_rows")
        elif kind == "baseline" and any("#" in key for key, *_ in entry.get("held", ())):
            self._are_real(index, subjects, "other_rows")
        elif kind == "request":
            self._are_real(index, entry["about"]["ids"], kind)
        elif kind in _SIGNS_OF_A_PERSON or (kind == "refusal" and entry.get("holds")):
            self._are_real(index, subjects, kind)

    def is_reused_probe(self, subject: str) -> bool:
        """Whether a subject of `doctor`'s was written to after its erasure, and so is somebody's."""
        query = "SELECT 1 FROM probe_subjects WHERE subject = ? AND reused"
        return self._is_used and bool(self._sql.execute(query, (subject,)).fetchone())

    def finish(self) -> None:
        if not self._is_used:
            return
        run = self._sql.execute
        self._sql.executescript(_MARK_PROBES)
        while run(_DROP_REAL_MEMORIES).rowcount + run(_DROP_REAL_WRITES).rowcount:
            pass
        self._sql.executescript(_DECIDE)
        while run(_DROP_ALIASES).rowcount + run(_DROP_REAL_SUBJECTS).rowcount:
            pass

    def has_memory(self, memory: object) -> bool:
        query = "SELECT 1 FROM made WHERE memory = ?"
        return self._is_used and self._finds(query, memory)

    def has_subjects(self, subjects: object) -> bool:
        """Whether there is a subject, and each is simulated."""
        if not (self._is_used and subjects):
            return False
        query = "SELECT 1 FROM simulated_subjects WHERE subject = ?"
        listed = subjects if isinstance(subjects, list) else [subjects]
        return all(self._finds(query, each) for each in listed)

    def runs(self, days: Days) -> Iterator[Row]:
        query = (
            "SELECT simulation, max(how = 'probe'), min(at), max(at), count(*) FROM marks CROSS JOIN events "
            "USING (idx) WHERE substr(at, 1, 10) BETWEEN ? AND ? GROUP BY simulation ORDER BY min(idx)"
        )
        return ((key, bool(probe), *rest) for key, probe, *rest in self._sql.execute(query, days))

    def writes(self, days: Days) -> Iterator[Row]:
        query = (
            "SELECT idx, at, simulation, how, result, fields FROM marks CROSS JOIN events USING (idx) "
            "WHERE substr(at, 1, 10) BETWEEN ? AND ? ORDER BY idx"
        )
        for *mark, result, fields in self._sql.execute(query, days):
            effect, actor, subjects, _ = json.loads(fields)
            yield *mark, effect, result, actor, subjects

    def kept(self) -> Iterator[Row]:
        return self._sql.execute(
            "SELECT subject, idx, why FROM marked_subjects CROSS JOIN real_subjects USING (subject) "
            "WHERE subject NOT IN simulated_subjects ORDER BY idx, subject"
        )

    def _finds(self, query: str, reference: object) -> bool:
        is_reference = isinstance(reference, str) and reference.isascii()
        return is_reference and bool(self._sql.execute(query, (reference,)).fetchone())

    def _take_write(self, index: int, entry: Fields) -> None:
        run, subjects, effect = self._sql.execute, entry.get("subjects", ()), entry.get("effect")
        if self._is_used and effect in ("write", "update", "unclassified"):
            query = "UPDATE probe_subjects SET reused = ? WHERE subject = ? AND reused IS NULL"
            self._sql.executemany(query, ((index, each) for each in subjects))
        if effect == "write" and (mark := self._mark_of(index, entry)):
            self._is_used = True
            run("INSERT INTO marks VALUES (?, ?, ?)", (index, *mark))
            known = ((each,) for each in subjects if each not in _UNKNOWN_SUBJECTS)
            self._sql.executemany("INSERT OR IGNORE INTO marked_subjects VALUES (?)", known)
            self._note_made(index, entry)

    def _mark_of(self, index: int, entry: Fields) -> tuple[str, str] | None:
        """Return the key of an add's simulation, and how the add belongs to it."""
        run = self._sql.execute
        if "simulation" in entry:
            return "" + entry["simulation"], "declared"
        if not self._is_used:
            return None
        if call := run("SELECT simulation FROM marks WHERE idx = ?", (entry.get("part_of"),)).fetchone():
            query = "INSERT INTO sources SELECT ?, memory FROM sources WHERE idx = ?"
            run(query, (index, entry["part_of"]))
            return call[0], "part"
        sources = sorted(set(entry.get("derives_from", ())))
        keys = [run("SELECT simulation FROM made WHERE memory = ?", (each,)).fetchone() for each in sources]
        if not (keys and all(keys)):
            return None
        self._sql.executemany("INSERT INTO sources VALUES (?, ?)", ((index, each) for each in sources))
        return keys[0][0], "derived"

    def _note_made(self, write: int, entry: Fields) -> None:
        if self._is_used:
            query = "INSERT OR IGNORE INTO made SELECT ?, idx, simulation FROM marks WHERE idx = ?"
            self._sql.executemany(query, ((each, write) for each in entry.get("objects") or ()))

    def _take_receipt(self, index: int, entry: Fields) -> None:
        subjects = entry["subjects"]
        if entry.get("probe"):
            self._is_used = True
            query = "INSERT OR IGNORE INTO probe_subjects VALUES (?, NULL)"
            self._sql.executemany(query, ((each,) for each in subjects))
        self._take_erasure(index, subjects)
        if entry["of"] == "erasure":
            self._sql.executemany("DELETE FROM unfinished WHERE subject = ?", ((each,) for each in subjects))
        if entry["of"] == "review" or (entry.get("derived") or {}).get("remaining"):
            self._are_real(index, subjects, "other_subjects")
        elif "replays" in entry or any(map(_may_hold_unlisted_rows, entry["stores"])):
            self._are_real(index, subjects, "not_listed")

    def _take_erasure(self, index: int, subjects: list[str]) -> None:
        query = "SELECT 1 FROM marked_subjects WHERE subject = ?"
        unmarked = [each for each in subjects if not self._sql.execute(query, (each,)).fetchone()]
        self._are_real(index, unmarked, "erased_before")
        if len(subjects) > 1:
            self._sql.executemany("INSERT INTO aliases VALUES (?, ?)", ((index, each) for each in subjects))

    def _are_real(self, index: int, subjects: Iterable[str], why: str) -> None:
        rows = ((each, index, why) for each in subjects)
        self._sql.executemany("INSERT OR IGNORE INTO real_subjects VALUES (?, ?, ?)", rows)


def _may_hold_unlisted_rows(store: Fields) -> bool:
    """Whether the store's memories, its first copy class, were not counted, or were more afterwards."""
    for memories in store["copies"][:1]:
        before = memories["found_before"]
        return before is None or bool((memories["remaining"] or 0) > before)
    return True
