"""What version 4 makes of the entries.

- A scope's erasure is labelled `scope_erasure`, so that nobody counts it as a person's.
- A correction erases no memory, so it never ends the failure of an erasure.
- A review of mentions is about other people's rows, so the person's erasure does not end its failure.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from sqlite3 import Connection

from .. import v3
from ..v1.report import Stated
from ..v1.tables import Fields, Row, Section
from .sections import REVIEW_COUNTS, reads_section, rights_section

_SCOPE = "scope."
"""How a scope's reference begins. No person's has a dot."""
_NEW_TYPES = ("restriction", "filed_rows", "reader", "reads", "read_gap", "read_report")
_TABLES = """
CREATE TABLE read_logs (store PRIMARY KEY, began, days);
CREATE TABLE read_gaps (name PRIMARY KEY, idx, store, reason, start, ended, count);
CREATE TABLE readers (session PRIMARY KEY, idx, store, logs, through);
"""
_LABEL_SCOPES = f"""
UPDATE listed SET row = json_replace(row, '$[2]', 'scope_' || json_extract(row, '$[2]'))
    WHERE list = 'receipts' AND json_extract(row, '$[5][0]') GLOB '{_SCOPE}*';
UPDATE listed SET row = json_replace(row, '$[1]', 'scope_erasure')
    WHERE list = 'receipts' AND json_extract(row, '$[5][0]') GLOB '{_SCOPE}*'
        AND json_extract(row, '$[1]') = 'erasure';
UPDATE unresolved SET row = json_replace(row, '$[0]', 'scope_' || json_extract(row, '$[0]'))
    WHERE subject GLOB '{_SCOPE}*';
"""
_NO_READS = "Reads are not recorded."


class Report(v3.Report):
    def __init__(self, scratch: Connection, stated: Stated, origin: str, size: int, root: str) -> None:
        super().__init__(scratch, stated, origin, size, root)
        scratch.executescript(_TABLES)
        self._is_needed = False
        self._batches: Counter[str] = Counter()

    @property
    def version(self) -> int:
        return 4 if self._is_needed else super().version

    def take(self, index: int, entry: Fields) -> None:
        super().take(index, entry)
        if "replays" in entry:
            entry = {**entry, "at": entry["replays"]["at"]}
        kind, history, get = entry["type"], self._history, entry.get
        self._is_needed |= kind in _NEW_TYPES or (kind in ("fence", "refusal") and _erases_scope(entry))
        if kind == "restriction":
            about = entry["subjects"], get("object"), _request(entry), get("actor")
            history.begin("restrictions", entry["id"], index, entry, *about)
        elif kind == "restriction_end":
            history.end("restrictions", entry["id"], index, entry)
        elif kind == "refusal" and get("code") == "subject_restricted":
            history.note("restricted_writes", index, entry, get("op"), get("subjects"), get("actor"))
        elif kind == "filed_rows":
            about = entry["subjects"], _place(entry), entry["memories"], entry["to_review"]
            history.note("filed_rows", index, entry, *about)
        elif kind == "scope_erasure":
            receipt = {**entry, "kind": "scope_erasure", "of": "scope"}
            self._trails.take_receipt(index, receipt, self._trails.deleted_by(entry))
        elif kind == "read_report":
            about = entry["subjects"], entry["reads"], entry["gaps"], get("actor")
            history.note("read_reports", index, entry, *about)
        elif kind in ("reader", "reads", "reader_end", "read_gap"):
            self._take_reading(index, entry)

    def finish(self) -> None:
        if self._is_needed:
            self._scratch.executescript(_LABEL_SCOPES)
        super().finish()

    def _take_receipt(self, index: int, entry: Fields) -> None:
        if entry["of"] == "correction":
            self._take_correction(index, entry)
        elif entry["of"] == "review":
            self._take_review(index, entry)
        else:
            super()._take_receipt(index, entry)
            self._take_erasure(index, entry)

    def _take_erasure(self, index: int, entry: Fields) -> None:
        if entry["of"] == "erasure" and "scope" in entry:
            self._is_needed = True
            self._note(
                "scopes", index, entry, entry["kind"], entry["scope"]["field"], entry["scope"]["people"]
            )
        if entry["verdict"] != "verified":
            return
        if entry["of"] == "erasure":  # It is verified only once the inferred memories are reviewed.
            self._erasures._end(entry, "correction")
            self._erasures._end(entry, "inferred")
        elif entry["of"] != "store_delete":
            self._erasures._end(entry, "correction", [each for each, _ in self._trails.deleted_by(entry)])

    def _take_correction(self, index: int, entry: Fields) -> None:
        block = entry["correction"]
        memory, written = (
            block["memory"],
            [] if block["write"] is None or "replays" in entry else [block["write"]],
        )
        self._trails.take_receipt(index, entry, self._trails.deleted_by({"deletes": written}))
        if entry["verdict"] == "verified":
            self._erasures._end(entry, "correction", [memory])
        else:
            self._leave_open(index, entry, "correction", [memory])
        self._note_receipt(index, entry)
        self._note("corrections", index, entry, memory, block["new_text_found"])

    def _take_review(self, index: int, entry: Fields) -> None:
        """A failure stands in each store until a later review of the same sort is verified there."""
        block, stores = entry["review"], entry["stores"]
        sort = "mentions" if block["terms"] else "inferred"
        doubted = sorted({_place(each) for each in stores if each["verdict"] != "verified"})
        if entry["verdict"] == "verified" and "other_stores" not in entry["not_covered"]:
            self._erasures._end(entry, sort)
        else:
            self._erasures._end(entry, sort, {_place(each) for each in stores}.difference(doubted))
        if entry["verdict"] != "verified":
            self._leave_open(index, entry, sort, doubted or [""])
        self._note_receipt(index, entry)
        self._note("reviews", index, entry, sort, *(block[name] for name in REVIEW_COUNTS), block["receipts"])

    def _leave_open(self, index: int, entry: Fields, what: str, items: list[str]) -> None:
        state = "still_present" if entry["verdict"] == "still_present" else "unknown"
        self._erasures._begin(index, entry, what, items, state, entry["downstream"]["error"])

    def _note_receipt(self, index: int, entry: Fields) -> None:
        """List the receipt among all others, as version 1 does."""
        self._is_needed = True
        names = "id", "kind", "of", "verdict", "data_found", "subjects", "actor", "not_covered"
        self._history.note("receipts", index, entry, *map(entry.get, names), rank=_rank(entry))

    def _note(self, table: str, index: int, entry: Fields, *more: object) -> None:
        shared = entry["id"], entry["verdict"], entry["subjects"], _request(entry), entry.get("actor")
        self._history.note(table, index, entry, *shared, *more, rank=_rank(entry))

    def _take_reading(self, index: int, entry: Fields) -> None:
        run, kind, (start, end) = self._scratch.execute, entry["type"], self._days
        for fact in entry.get("clears", ()):
            run("DELETE FROM readers WHERE session = ?", (fact.removeprefix("reader/"),))
            run("DELETE FROM read_gaps WHERE name = ?", (fact,))
        if kind == "read_gap":
            gap = entry["store"], entry["reason"], entry["start"], entry["end"], entry.get("count")
            run(
                "INSERT OR REPLACE INTO read_gaps VALUES (?, ?, ?, ?, ?, ?, ?)",
                (entry["sets"][0], index, *gap),
            )
        elif "through" in entry:
            reader = entry["session"], index, entry["store"], entry.get("logs", True), entry["through"]
            run("INSERT OR REPLACE INTO readers VALUES (?, ?, ?, ?, ?)", reader)
        if "began" in entry:
            run(
                "INSERT OR REPLACE INTO read_logs VALUES (?, ?, ?)",
                (entry["store"], entry["began"], entry["days"]),
            )
        if kind == "reads" and start <= entry["at"][:10] <= end:
            self._batches[entry["store"]] += 1

    def _sections(self) -> list[Section]:
        if not self._is_needed:
            return super()._sections()
        reading = self._read_logs, self._read_gaps, self._readers
        return [
            *map(_without_claim_of_no_reads, super()._sections()),
            rights_section(self._history, self._days),
            reads_section(self._history, self._days, *reading),
        ]

    def _read_logs(self) -> Iterator[Row]:
        for row in self._scratch.execute("SELECT * FROM read_logs ORDER BY began, store"):
            yield *row, self._batches[row[0]]

    def _read_gaps(self) -> Iterator[Row]:
        query = "SELECT idx, store, reason, start, ended, count FROM read_gaps"
        within = "ended >= ? AND substr(start, 1, 10) <= ?"
        return self._scratch.execute(f"{query} WHERE {within} ORDER BY idx", self._days)

    def _readers(self) -> Iterator[Row]:
        query = "SELECT idx, store, logs, through FROM readers ORDER BY idx"
        return (
            (index, store, bool(logs), through)
            for index, store, logs, through in self._scratch.execute(query)
        )


def _without_claim_of_no_reads(section: Section) -> Section:
    tables = [
        replace(each, limit=each.limit.replace(_NO_READS, "Reads are not here.")) for each in section.tables
    ]
    return replace(section, tables=tables)


def _erases_scope(entry: Fields) -> bool:
    is_erasure = entry["type"] == "fence" or entry.get("op") == "forget"
    return is_erasure and any(each.startswith(_SCOPE) for each in entry.get("subjects", ()))


def _request(entry: Fields) -> object:
    return entry.get("request", {}).get("key")


def _rank(receipt: Fields) -> int:
    return {"still_present": 0, "verified": 2}.get(receipt["verdict"], 1)


def _place(fields: Fields) -> str:
    return str(fields["instance"]).partition("-")[0]
