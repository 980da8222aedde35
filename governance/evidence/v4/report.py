"""What version 4 makes of the entries.

- A scope's erasure is labelled `scope_erasure`, so that nobody counts it as a person's.
- A correction erases no memory, so it never ends the failure of an erasure.
- A review of mentions is about other people's rows, so the person's erasure does not end its failure.
- Simulations go through every table like the rest, and are set apart only as the report is written.
"""

from collections import Counter
from dataclasses import replace
from sqlite3 import Connection
from typing import Protocol

from .. import v3
from ..v1 import report
from ..v1.erasures import ATTENTION, STATES
from ..v1.tables import Fields, Section
from . import read_log
from .principals import Principals
from .read_log import ReadCheck, ReadLog
from .sections import REVIEW_COUNTS, reads_section, rights_section
from .set_apart import simulations_section, without_simulations
from .simulations import Simulations

_SCOPE = "scope."
"""How a scope's reference begins. No person's has a dot."""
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


class Stated(report.Stated, Protocol):
    @property
    def reads(self) -> ReadCheck | None: ...


class Report(v3.Report):
    def __init__(self, scratch: Connection, stated: Stated, origin: str, size: int, root: str) -> None:
        super().__init__(scratch, stated, origin, size, root)
        self._erasures.corrected = True  # A probe's receipts are always labelled.
        self._simulations = Simulations(scratch)
        self._principals = Principals(scratch, self._history, self._days)
        self.read_log = ReadLog(scratch, self._days, stated.reads or ReadCheck())

    @property
    def version(self) -> int:
        return 4

    def take(self, index: int, entry: Fields) -> None:
        previous_at = self._last_at
        self._simulations.take(index, entry)
        super().take(index, self._unless_reused_probe(entry))
        if "replays" in entry:
            entry = {**entry, "at": entry["replays"]["at"]}
        kind, history, get = entry["type"], self._history, entry.get
        self._principals.take(index, entry)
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
        elif kind in read_log.TYPES:
            self.read_log.take(index, entry)
        elif kind == "restore" and "replays" not in entry:
            self.read_log.take_restore(index, entry, previous_at)

    def finish(self) -> None:
        self._scratch.executescript(_LABEL_SCOPES)
        super().finish()
        self._simulations.finish()
        rows, subjects = self._erasures.attention(self.as_of[:10]), ATTENTION.index("subjects")
        real = Counter(row[0] for row in rows if not self._simulations.has_subjects(row[subjects]))
        self.attention |= {state: real[state] for state in STATES}

    def _unless_reused_probe(self, entry: Fields) -> Fields:
        """Return the entry, as an ordinary one if it is a receipt for a probe's id that somebody now uses."""
        if entry["type"] == "receipt" and any(map(self._simulations.is_reused_probe, entry["subjects"])):
            self._erasures._probes.difference_update(entry["subjects"])
            return {**entry, "probe": False}
        return entry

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
        names = "id", "kind", "of", "verdict", "data_found", "subjects", "actor", "not_covered"
        self._history.note("receipts", index, entry, *map(entry.get, names), rank=_rank(entry))

    def _note(self, table: str, index: int, entry: Fields, *more: object) -> None:
        shared = entry["id"], entry["verdict"], entry["subjects"], _request(entry), entry.get("actor")
        self._history.note(table, index, entry, *shared, *more, rank=_rank(entry))

    def _sections(self) -> list[Section]:
        everything = [
            *(self._principals.widened(_without_claim_of_no_reads(each)) for each in super()._sections()),
            self._principals.section(),
            rights_section(self._history, self._days),
        ]
        main, set_apart = without_simulations(everything, self._simulations)
        return [
            *main,
            reads_section(self._history, self._days, self.read_log),
            simulations_section(self._simulations, self._days, set_apart),
        ]


def _without_claim_of_no_reads(section: Section) -> Section:
    tables = [
        replace(each, limit=each.limit.replace(_NO_READS, "Reads are not here.")) for each in section.tables
    ]
    return replace(section, tables=tables)


def _request(entry: Fields) -> object:
    return entry.get("request", {}).get("key")


def _rank(receipt: Fields) -> int:
    return {"still_present": 0, "verified": 2}.get(receipt["verdict"], 1)


def _place(fields: Fields) -> str:
    return str(fields["instance"]).partition("-")[0]
