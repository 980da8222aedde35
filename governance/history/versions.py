"""Each memory's chain of versions, derived from a trail each time and kept nowhere.

A rejected call is no version. A delete ends a memory only once the store has said that it applied.
"""

from collections import defaultdict
from dataclasses import dataclass, fields
from typing import NamedTuple

from ...adapters.calls import Effect, Status
from ...ledger.tlog.entry import Entry
from ..receipts.receipt import Kind, Verdict
from ..stores import place_of
from ..subjects import ANYBODY
from .timeline import Event, Trail


class Key(NamedTuple):
    place: str
    reference: str
    """The object's, or `#` and the index of a write whose store did not say what it made."""

    @property
    def nameless(self) -> bool:
        return self.reference.startswith("#")


@dataclass(frozen=True)
class Version(Event):
    text: str | None = None
    """What the store held afterwards. Only with `keep_content`, and until it is erased."""
    body: str | None = None
    """What the call sent, likewise."""


def version(trail: Trail, key: Key, entry: Entry) -> Version:
    event = trail.event(entry)
    known = {each.name: getattr(event, each.name) for each in fields(Event)}
    return Version(**known, text=trail.text(entry, key.reference), body=trail.body(entry))


def adds(entry: Entry) -> bool:
    return entry.type == "write" and Effect(entry["effect"]).adds


def ends(trail: Trail, entry: Entry) -> bool:
    return entry.type == "receipt" or (not adds(entry) and trail.status(entry) == Status.APPLIED)


def chains(trail: Trail) -> dict[Key, list[Entry]]:
    """The writes to each object and the erasures of it, oldest first."""
    found: dict[Key, list[Entry]] = defaultdict(list)
    live: set[Key] = set()
    for entry in sorted([*trail.entries, *_resets(trail)], key=lambda entry: entry.index):
        keys = _reached(trail, entry, live)
        for key in keys:
            found[key].append(entry)
        if adds(entry):
            live.update(keys)
        elif keys and ends(trail, entry):
            live.difference_update(keys)
    return dict(found)


def _resets(trail: Trail) -> list[Entry]:
    """They name no subject, so they are on another trail. Their outcomes join this one's."""
    if ANYBODY in trail.subjects:
        return []
    others = Trail(trail.view, [ANYBODY])
    resets = [entry for entry in others.entries if entry.get("effect") == Effect.RESET]
    trail.outcomes.update((e.index, others.outcomes[e.index]) for e in resets if e.index in others.outcomes)
    return resets


def _reached(trail: Trail, entry: Entry, live: set[Key]) -> list[Key]:
    if entry.type == "receipt" and entry["of"] == Kind.ERASURE:
        places = {place_of(s["instance"]) for s in entry["stores"] if s["verdict"] == Verdict.VERIFIED}
        return [key for key in live if key.place in places]
    if entry.type != "write" or trail.status(entry) == Status.REJECTED:
        return []
    place, outcome = place_of(entry["instance"]), trail.outcomes.get(entry.index)
    made = outcome.get("objects") if outcome else None
    if entry["effect"] in (Effect.DELETE_SUBJECT, Effect.RESET):
        return [key for key in live if key.place == place]
    if entry["effect"] == Effect.WRITE:
        return [Key(place, each) for each in ([f"#{entry.index}"] if made is None else made)]
    return [Key(place, each) for each in dict.fromkeys([*entry.get("objects", ()), *(made or ())])]
