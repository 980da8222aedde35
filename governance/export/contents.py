"""An export's JSON in words, for the person's page and for the officer's review of it.

Every value of every row is shown, so that the review misses nothing that the JSON would give away.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ..receipts.coverage import kind_of_data
from ..receipts.printing import spelt_out

_TEXT_FIELDS = ("memory", "data", "new_memory", "content", "text", "fact", "summary")
_UTC_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:[\d.]+(Z|\+00:00)")
_EVENTS = {
    "write": "Data was added",
    "update": "Data was changed",
    "delete": "Some data was deleted",
    "delete_subject": "The system was told to delete the person's data",
    "reset": "The system was told to delete all data",
    "unclassified": "The system was used in a way that may have changed data",
    "fence": "An erasure began",
    "readmission": "New data was allowed again",
    "refusal": "A change was refused",
    "alert": "Erased data was found again",
    "export": "A copy of the data was made",
    "restriction": "The use of the data was restricted",
    "restriction_end": "A restriction ended",
    "filed_rows": "Data of the person's was found under other users",
    "inferred_review": "Memories that were inferred from the person's words were reviewed",
    "read_report": "A list of who read the data was made",
}
_CHECKS = {
    "verified": "A check found none of the deleted data",
    "unknown": "A check for deleted data could not be completed",
    "still_present": "A check found that data remained",
}
_CHECKS_OF = {
    "correction": {
        "verified": "A memory was corrected, and a check found none of its earlier wording",
        "unknown": "A check of a memory's correction could not be completed",
        "still_present": "A check found that a corrected memory's earlier wording remained",
    },
    "review": {
        "verified": "Other records that were about the person were reviewed",
        "unknown": "A review of other records about the person could not be completed",
        "still_present": "A review found that other records about the person remained",
    },
    "scope_erasure": {
        "verified": "A session, agent, app or organisation was erased, with the person's data in it",
        "unknown": "The erasure of a session, agent, app or organisation could not be confirmed",
        "still_present": "The erasure of a session, agent, app or organisation left some data",
    },
}
_UNSURE = " (it is not known whether this took effect)"
_OUTCOMES = {
    "rejected": " (this failed)",
    "indeterminate": _UNSURE,
    "unsettled": _UNSURE,
    "accepted": _UNSURE,
}
_DECLARED = {
    "claimed_actor": "Written by",
    "source_ref": "Source",
    "valid_from": "True since",
    "tags": "Labels",
    "memory": "Memory",
}


@dataclass(frozen=True)
class Record:
    text: str
    details: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Group:
    kind: str
    records: Sequence[Record]
    whole: bool


@dataclass(frozen=True)
class System:
    name: str
    groups: Sequence[Group]
    """Only those that have records, or that could not be read."""


@dataclass(frozen=True)
class Contents:
    systems: Sequence[System]
    history: Sequence[Record]

    @classmethod
    def of(cls, document: Mapping[str, Any]) -> "Contents":
        systems = [System(store["name"], list(_groups(store["copies"]))) for store in document["stores"]]
        return cls(systems, [record for event in document["history"] if (record := _event(event))])


def _groups(copies: Sequence[Mapping[str, Any]]) -> Iterator[Group]:
    for copy in copies:
        if copy["rows"] or copy["reason"]:
            yield Group(kind_of_data(copy["name"]), list(map(_record, copy["rows"])), not copy["reason"])


def _record(row: Any) -> Record:
    if not isinstance(row, dict):
        return Record("\n".join(f"{label}: {text}" if label else text for label, text in _values(row)), ())
    text = next((row[name] for name in _TEXT_FIELDS if row.get(name) and isinstance(row[name], str)), "")
    return Record(text, [(label, value) for label, value in _values(row) if value != text])


def _values(value: Any, label: str = "") -> Iterator[tuple[str, str]]:
    """Yield each value within a row that is not empty, under the names that lead to it."""
    if isinstance(value, dict):
        for name, inner in value.items():
            words = name.replace("_", " ")
            yield from _values(inner, f"{label}, {words}" if label else f"{words[:1].upper()}{words[1:]}")
    elif isinstance(value, list):
        if any(isinstance(each, dict | list) for each in value):
            for number, inner in enumerate(value, 1):
                yield from _values(inner, f"{label} {number}".strip())
        elif texts := [text for each in value for _, text in _values(each)]:
            yield label, ", ".join(texts)
    elif isinstance(value, bool):
        yield label, "yes" if value else "no"
    elif value not in (None, ""):
        yield label, _readable(str(value))


def _readable(text: str) -> str:
    with suppress(ValueError):
        return spelt_out(text) if _UTC_TIME.fullmatch(text) else text
    return text


def _event(event: Mapping[str, Any]) -> Record | None:
    """Return None for the ledger's own bookkeeping."""
    if not (words := _words(event)):
        return None
    where = f" in “{event['store']}”" if event["store"] else ""
    details = [pair for name, label in _DECLARED.items() for pair in _values(event.get(name), label)]
    details += [("Text", each) for each in event.get("texts", ())]
    details += _values(event.get("body"), "Sent")
    return Record(f"{spelt_out(event['at'])}: {words}{where}{_OUTCOMES.get(event['result'], '')}.", details)


def _words(event: Mapping[str, Any]) -> str | None:
    if event["type"] in ("receipt", "scope_erasure"):
        return _CHECKS_OF.get(event["operation"] or event["type"], _CHECKS)[event["result"]]
    if event["type"] == "restriction" and event["memory"]:
        return "The use of one memory was restricted"
    return _EVENTS.get(event["type"])
