"""Version 2 of the report: version 1, with three corrections. Like version 1, it is frozen.

- A probe by `doctor` is no person's erasure. Its receipts are labelled, and never need attention.
- What is still present in a store stays so until a verified receipt reports on that store.
- A request that was withdrawn or refused is closed, so it is never overdue.

If none changes what needs attention, the report is version 1's, byte for byte, and says so. An auditor's
older verifier then accepts the bundle.
"""

from collections.abc import Iterator
from sqlite3 import Connection

from .v1 import erasures, report
from .v1.tables import Fields, Row

_UNANSWERED = ("withdrawn", "refused")
_TABLES = """
CREATE TABLE present (subject, scope, instance, PRIMARY KEY (subject, scope, instance)) WITHOUT ROWID;
CREATE TABLE probe_receipts (idx INTEGER PRIMARY KEY);
"""
_LABEL_PROBES = """
UPDATE listed SET rank = 3, row = json_replace(row, '$[1]', 'probe', '$[2]', 'probe')
    WHERE list = 'receipts' AND idx IN probe_receipts
"""


class _Erasures(erasures.Erasures):
    def __init__(self, sql: Connection) -> None:
        """Share the tables of version 1, which its report has already made."""
        self._sql = sql
        sql.executescript(_TABLES)
        self._probes: set[str] = set()
        self._retired: set[str] = set()
        self.corrected = self.has_unanswered = False

    def take(self, index: int, entry: Fields) -> None:
        if entry["type"] == "retirement":
            self._retired.add(entry["instance"])
        elif entry["type"] in ("write", "reappearance"):
            self._retired.discard(entry.get("instance", ""))
        elif entry["type"] == "request" and entry["status"] in _UNANSWERED:
            self.corrected = self.has_unanswered = True
        super().take(index, entry)

    def attention(self, today: str) -> Iterator[Row]:
        unanswered = {each["entry"] for each in self._requests() if each["status"] in _UNANSWERED}
        return (row for row in super().attention(today) if row[0] != "overdue" or row[2] not in unanswered)

    def requests(self, start: str, end: str, today: str) -> Iterator[Row]:
        status, closed = map(erasures.REQUESTS.index, ("status", "closed"))
        rows = super().requests(start, end, today)
        kept = (row for row in rows if row[status] not in _UNANSWERED or start <= row[closed])
        return iter(sorted(kept, key=lambda row: bool(row[closed]))) if self.has_unanswered else kept

    def take_receipt(self, index: int, entry: Fields, memories: list[str]) -> bool:
        run, subjects, verified = self._sql.execute, entry["subjects"], entry["verdict"] == "verified"
        if entry.get("probe"):
            self._probes.update(subjects)
        if subjects and self._probes.issuperset(
            subjects
        ):  # A recheck of a probe does not say that it is one.
            run("INSERT INTO probe_receipts VALUES (?)", (index,))
            self.corrected |= not verified
            return super().take_receipt(index, {**entry, "verdict": "verified"}, memories)
        self._note_presence(entry)
        kept = list(self._still_present(subjects)) if verified and entry["of"] == "erasure" else []
        changed = super().take_receipt(index, entry, memories)
        self._sql.executemany("INSERT INTO unresolved VALUES (?, ?, ?, ?, ?, ?, ?)", kept)
        self.corrected |= bool(kept)
        return changed

    def _note_presence(self, entry: Fields) -> None:
        """Keep the instances where each subject was last seen to be still present."""
        run, stores = self._sql.execute, entry["stores"]
        scope = entry["of"] if entry["of"] in ("erasure", "store_delete") else "part"
        doubted = {_place(each["instance"]) for each in stores if each["verdict"] != "verified"}
        clean = {_place(each["instance"]) for each in stores} - doubted
        for subject in entry["subjects"]:
            known = run("SELECT scope, instance FROM present WHERE subject = ?", (subject,)).fetchall()
            for earlier, instance in known if scope != "part" else ():
                if _place(instance) in clean or instance in self._retired:
                    run(
                        "DELETE FROM present WHERE (subject, scope, instance) = (?, ?, ?)",
                        (subject, earlier, instance),
                    )
            for each in stores:
                if each["verdict"] == "still_present":
                    run("INSERT OR IGNORE INTO present VALUES (?, ?, ?)", (subject, scope, each["instance"]))

    def _still_present(self, subjects: list[str]) -> Iterator[tuple[object, ...]]:
        query = (
            "SELECT * FROM unresolved AS u WHERE subject = ? AND state = 'still_present' AND EXISTS ("
            "SELECT 1 FROM present AS p WHERE p.subject = u.subject AND p.scope = u.scope "
            "AND (u.scope != 'store_delete' OR p.instance = u.item))"
        )
        for subject in dict.fromkeys(subjects):
            yield from self._sql.execute(query, (subject,)).fetchall()


class Report(report.Report):
    _erasures: _Erasures

    def __init__(self, scratch: Connection, stated: report.Stated, origin: str, size: int, root: str) -> None:
        super().__init__(scratch, stated, origin, size, root)
        self._scratch, self._erasures = scratch, _Erasures(scratch)

    @property
    def version(self) -> int:
        return 2 if self._erasures.corrected else 1

    def finish(self) -> None:
        if self._erasures.corrected:
            self._scratch.execute(_LABEL_PROBES)
        super().finish()

    def data(self) -> Iterator[bytes]:
        chunks = super().data()
        yield next(chunks).replace(b'"version":1', b'"version":%d' % self.version)
        yield from chunks


def _place(instance: str) -> str:
    return instance.partition("-")[0]
