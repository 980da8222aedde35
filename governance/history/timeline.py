"""A subject's trail in words that a person can read: one event for each thing that was done.

Sealed words are shown only if they are the ones that their entry committed to.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

import orjson

from ...ledger import LedgerUnavailableError
from ...ledger.tlog.entry import Entry
from ...ledger.transaction import View
from ..state.declarations import bound_to, declared_name
from ..state.fence import LOST
from ..state.kept_content import body_name, text_name

DEFAULT_ACTOR = "application"
"""Whoever wrote with no token and no claim."""
UNKNOWN_ACTOR = "unknown"
"""The claim can no longer be read."""
LIMIT = "Only what passed through Quietus. All that a caller declared is its own claim."

_BOOKKEEPING = ("outcome", "inventory")


class Seal(StrEnum):
    INTACT = "intact"
    ERASED = "erased"
    ALTERED = "altered"


@dataclass(frozen=True)
class Event:
    entry: int
    at: str
    type: str
    """The entry's type, or for a write its effect: `write`, `update`, `delete` and so on."""
    store: str | None
    operation: str | None
    result: str | None
    """A write's outcome, a receipt's verdict or a refusal's code."""
    actor: str | None
    """The token's name, else the claim, else `application`. Every write has one."""
    tags: tuple[str, ...]
    """Empty once the subject's keys are destroyed."""
    id: str | None
    """Of the receipt or the hold."""
    authenticated: bool
    """`actor` is a token's name."""
    claimed_actor: str | None
    source_ref: str | None
    declared: Seal | None
    """How those two stand, if either was declared."""
    valid_from: str | None
    derives_from: tuple[str, ...]
    """Each source's id, or `ref:` and its reference if the ledger does not hold the id."""
    limit: str = LIMIT

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


class Trail:
    """The entries about some subjects, with what the vault still opens of them."""

    def __init__(self, view: View, subjects: Sequence[str]) -> None:
        self.view, self.subjects = view, subjects
        self.entries = view.trail(subjects)
        self.outcomes = {entry["settles"]: entry for entry in self.entries if entry.type == "outcome"}
        self.stores = {entry["instance"]: entry["name"] for entry in view.facts_under("instance")}
        self._fenced_at = {s: e.index for e in self.entries if e.type == "fence" for s in e.subjects}

    def status(self, write: Entry) -> str:
        return str(self.outcomes[write.index]["status"]) if write.index in self.outcomes else "unsettled"

    def event(self, entry: Entry) -> Event:
        vault, is_write = self.view.vault, entry.type == "write"
        keeper = next((subject for subject in entry.subjects if subject in self.subjects), "")
        tags = (vault.get_sealed(keeper, f"tag/{tag}") for tag in entry.get("tags", ()))
        seal, words = self._declared(entry, keeper) if is_write and entry.get("declared") else (None, {})
        unnamed = DEFAULT_ACTOR if seal in (None, Seal.INTACT) else UNKNOWN_ACTOR
        by_a_caller = is_write and entry["op"] != LOST
        return Event(
            entry.index,
            happened_at(entry),
            entry.get("effect", entry.type),
            self.stores.get(entry.get("instance")),
            entry.get("op", entry.get("kind")),
            self.status(entry) if is_write else entry.get("verdict", entry.get("code")),
            entry.get("actor") or words.get("actor") or (unnamed if by_a_caller else None),
            tuple(filter(None, tags)),
            entry.get("id"),
            authenticated=bool(entry.get("actor")),
            claimed_actor=words.get("actor"),
            source_ref=words.get("source_ref"),
            declared=seal,
            valid_from=entry.get("valid_from"),
            derives_from=tuple(vault.id_behind(ref) or f"ref:{ref}" for ref in entry.get("derives_from", ())),
        )

    def body(self, write: Entry) -> str | None:
        """What the call sent, if it is kept."""
        if write.type != "write" or not write.get("kept"):
            return None
        plain = self._opened(write.subjects[0], body_name(write.index), write["content"][0])
        return None if plain is None else plain.decode(errors="backslashreplace")

    def text(self, write: Entry, reference: str) -> str | None:
        """What the store held for this object after the write, if it is kept."""
        outcome = self.outcomes.get(write.index)
        if not (commitment := outcome and outcome.get("texts", {}).get(reference)):
            return None
        plain = self._opened(write.subjects[0], text_name(write.index, reference), commitment)
        return None if plain is None else plain.decode(errors="surrogatepass")

    def _declared(self, write: Entry, keeper: str) -> tuple[Seal, dict[str, str | None]]:
        commitment = write["declared"][write.subjects.index(keeper)]
        if plain := self._opened(keeper, declared_name(write.index), commitment, bound_to(write.index)):
            return Seal.INTACT, orjson.loads(plain)
        return Seal.ERASED if self._fenced_at.get(keeper, -1) > write.index else Seal.ALTERED, {}

    def _opened(self, subject: str, name: str, commitment: str, prefix: bytes = b"") -> bytes | None:
        vault = self.view.vault
        try:
            plain = vault.get_content(subject, name)
        except LedgerUnavailableError:  # It does not open.
            return None
        return (
            plain
            if plain is not None and vault.commitment_to(subject, prefix + plain) == commitment
            else None
        )


def happened_at(entry: Entry) -> str:
    """What a restore recorded again happened when it was first recorded."""
    return str(entry.get("replays", entry)["at"])


def events(view: View, subjects: Sequence[str]) -> list[Event]:
    trail = Trail(view, subjects)
    return [trail.event(entry) for entry in trail.entries if entry.type not in _BOOKKEEPING]
