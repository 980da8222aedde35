"""What the log says about one subject. It is derived from the entries each time, and kept nowhere."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from ...adapters.calls import Effect, Status
from ...ledger.tlog.entry import Entry
from ..receipts.receipt import Kind, Verdict
from ..stores import place_of


def leaves_copies(write: Entry) -> bool:
    return Effect(write["effect"]).adds or bool(write.get("leaves_copies"))


def _left_undone(receipt: Entry) -> bool:
    """Its delete failed, or a write may have landed after it. A failed read-back's reason hides that."""
    reasons = (copy["reason"] or "" for store in receipt["stores"] for copy in store["copies"])
    outlasted = any(why.startswith(("unsettled_write:", "timed_out:", "failed:")) for why in reasons)
    return outlasted or not receipt["downstream"]["ok"]


class Past:
    def __init__(self, subjects: Sequence[str], trail: Iterable[Entry]) -> None:
        self._subjects = set(subjects)
        self._writes: dict[int, Entry] = {}
        self._outcomes: dict[int, Entry] = {}
        self._shown: dict[str, int] = {}
        self.found_before: dict[str, dict[str, int]] = defaultdict(dict)
        """By instance and copy class: the most that an attempt at the current erasure found."""
        self.reports: dict[str, tuple[int, dict[str, Any]]] = {}
        """By instance: the last first-hand report on all of these subjects, and its entry's index."""
        self.receipts: list[Entry] = []
        self.interrupted = False
        """An erasure began and has no receipt, or is `unknown` and may have left data to delete."""
        self.with_derived = False
        """The last erasure was to take derived memories too."""
        self._baselines: dict[str, list[Entry]] = {}
        for entry in trail:
            self._take(entry)

    @property
    def writes(self) -> list[Entry]:
        """Those that may have left a copy somewhere."""
        return [
            write
            for write in self._writes.values()
            if leaves_copies(write) and self._status(write) != Status.REJECTED
        ]

    @property
    def last_added(self) -> int | None:
        return max((write.index for write in self.writes if Effect(write["effect"]).adds), default=None)

    @property
    def seen(self) -> bool:
        baselined = any(entry["held"] for parts in self._baselines.values() for entry in parts)
        return self.last_added is not None or bool(self._shown) or baselined

    def unproven(self, place: str, proven_at: int) -> bool:
        """Whether the log shows live objects at this place that no look at it has ever shown."""
        since = max(proven_at, self._shown.get(place, -1))
        parts = (entry for entry in self._baselines.get(place, ()) if entry.index > since)
        live: set[object] = {key for entry in parts for key, _ in entry["held"]}
        for write in self._writes.values():
            if write.index < since or place_of(write["instance"]) != place:
                continue
            if self._status(write) != Status.APPLIED:
                continue
            if write["effect"] == Effect.WRITE:
                live.update(self._outcomes[write.index].get("objects", [write.index]))
            elif write["effect"] == Effect.DELETE:
                live.difference_update(write.get("objects", ()))
        return bool(live)

    def tags_of(self, objects: Collection[str] | None) -> set[str]:
        """The tags written since the last verified erasure: all, or those that may be on these objects."""
        erasures = (e for e in self.receipts if e["of"] == Kind.ERASURE and e["verdict"] == Verdict.VERIFIED)
        since, tags = max((entry.index for entry in erasures), default=-1), set()
        for write in self.writes:
            outcome = self._outcomes.get(write.index)
            made = outcome.get("objects") if outcome else None
            named = {*write.get("objects", ()), *(made or ())}
            unnamed = made is None and write["effect"] != Effect.UPDATE
            if write.index > since and (objects is None or unnamed or not named.isdisjoint(objects)):
                tags.update(write.get("tags", ()))
        return tags

    def open_outcomes(self) -> list[tuple[Entry, Entry]]:
        """Remote writes, with their last outcomes, that were queued or lost on the way."""
        return [
            (self._writes[index], outcome)
            for index, outcome in self._outcomes.items()
            if outcome.get("open_until") and index in self._writes
        ]

    def _status(self, write: Entry) -> str | None:
        outcome = self._outcomes.get(write.index)
        return outcome["status"] if outcome else None

    def _take(self, entry: Entry) -> None:
        match entry.type:
            case "write":
                self._writes[entry.index] = entry
            case "outcome":
                self._outcomes[entry["settles"]] = entry
            case "inventory":
                self._take_inventory(entry)
            case "baseline":
                self._baselines.setdefault(place_of(entry["instance"]), []).append(entry)
            case "fence":
                self.interrupted, self.with_derived = True, bool(entry.get("derived"))
            case "readmission" | "abandonment":
                self.interrupted = self.with_derived = False
                self.found_before.clear()
            case "receipt":
                self._take_receipt(entry)

    def _take_inventory(self, entry: Entry) -> None:
        if entry["shown"]:
            self._shown[place_of(entry["instance"])] = entry.index
        if entry["of"] == Kind.ERASURE:
            found = self.found_before[entry["instance"]]
            found.update({name: max(count, found.get(name, 0)) for name, count in entry["found"].items()})

    def _take_receipt(self, entry: Entry) -> None:
        self.receipts.append(entry)
        if entry["of"] != Kind.ERASURE:
            return
        if entry["kind"] == Kind.ERASURE:
            self.interrupted = entry["verdict"] == Verdict.UNKNOWN and _left_undone(entry)
        if entry["verdict"] == Verdict.VERIFIED:
            self.found_before.clear()
        if self._subjects <= set(entry.subjects):
            first_hand = (report for report in entry["stores"] if report["instance"] in entry["read"])
            self.reports.update((report["instance"], (entry.index, report)) for report in first_hand)
