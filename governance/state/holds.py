"""Legal holds, on a subject or on whatever was written with a tag.

A hold is checked in the transaction that would admit a delete or raise a fence, so it stops every
delete that has not begun. Its details are sealed under a key of its own, which the release destroys.
"""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from ...ledger.transaction import Transaction, View
from ..actor import actor_fields
from ..errors import InvalidInputError, LegalHoldError, NotFoundError
from ..log.entries import HoldEntry, parse_as, read_fact, read_facts
from ..stores.person import Person
from ..stores.store_set import StoreSet
from ..subjects import SubjectId, SubjectRef, subject_text
from ..validation import require_text
from .declarations import tag_ref, tag_text
from .subject_log import SubjectLog

_DETAILS = "words"


@dataclass(frozen=True)
class Hold:
    id: str
    subject_id: str | None
    tag: str | None
    reason: str
    placed_at: str


class Holds:
    def __init__(self, stores: StoreSet) -> None:
        self._ledger, self._stores = stores.ledger, stores

    def add(self, subject_id: SubjectId | None = None, *, tag: str | None = None, reason: str) -> Hold:
        """Keep a subject's data, or all that has a tag, from being deleted or overwritten. Adds go on."""
        if (subject_id is None) == (tag is None):
            raise InvalidInputError("a hold is on a subject or on a tag: give one of them")
        ledger, hold_id = self._ledger, f"H-{secrets.token_hex(5)}"
        details: dict[str, Any] = {"subject_id": None, "tag": None, "reason": require_text("reason", reason)}
        fields: dict[str, Any] = actor_fields()
        if tag is None:
            subject = details["subject_id"] = subject_text(subject_id)
            refs = Person.named(ledger, self._stores, [subject, subject.strip()]).refs
            fields.update(subjects=refs, sets=[f"held/{ref}/{hold_id}" for ref in refs])
        else:
            details["tag"] = tag_text(tag)
            fields.update(tag=tag_ref(ledger, tag), sets=[f"held/tags/{hold_id}"])
        fields["sets"].append(f"hold/{hold_id}")

        def place(transaction: Transaction) -> Hold:
            transaction.vault.put_sealed(hold_id, _DETAILS, details)
            return _hold(transaction, parse_as(transaction.append("hold", id=hold_id, **fields), HoldEntry))

        return ledger.commit(place)

    def release(self, hold_id: str) -> Hold:
        """End a hold, and return it."""
        actor, name = (
            actor_fields(),
            require_text("a hold's id", hold_id).strip().lower().replace("h-", "H-", 1),
        )

        def lift(transaction: Transaction) -> Hold | None:
            if not (entry := read_fact(transaction, f"hold/{name}", HoldEntry)):
                return None
            hold = _hold(transaction, entry)
            transaction.vault.shred_locator(hold.id)
            transaction.append("release", id=hold.id, subjects=entry.subjects, clears=entry.sets, **actor)
            return hold

        if hold := self._ledger.commit(lift):
            return hold
        raise NotFoundError("no hold with this id stands: `quietus hold list` shows those that do")

    def list(self) -> list[Hold]:
        """Return the holds in force, oldest first."""
        with self._ledger.read() as view:
            return [_hold(view, entry) for entry in read_facts(view, "hold", HoldEntry)]


def holds_on(view: View, refs: Sequence[SubjectRef], objects: Collection[str] | None = None) -> list[str]:
    """Return the ids of the holds that keep these subjects' data, or only these objects of theirs."""
    holds = [entry for ref in refs for entry in read_facts(view, f"held/{ref}", HoldEntry)]
    if by_tag := tag_holds(view):
        tags = SubjectLog.read(view, refs).tags_on(objects)
        holds += [entry for entry in by_tag if entry.tag in tags]
    return list(dict.fromkeys(entry.id for entry in holds))


def tag_holds(view: View) -> list[HoldEntry]:
    return read_facts(view, "held/tags", HoldEntry)


def all_holds(view: View) -> list[str]:
    """Return the ids of every hold. Any of them blocks a delete that could reach anyone."""
    return [entry.id for entry in read_facts(view, "hold", HoldEntry)]


def refuse_under_hold(transaction: Transaction, holds: Sequence[str], **fields: Any) -> LegalHoldError:
    """Record the blocked attempt, and return the error to raise once the transaction has committed."""
    transaction.append("refusal", code=LegalHoldError.code, holds=holds, **fields)
    return LegalHoldError(
        f"a legal hold keeps this data ({', '.join(holds[:10])}): this must wait until the hold has ended"
    )


def _hold(view: View, entry: HoldEntry) -> Hold:
    # A release that a crash cut short leaves the hold in force, without its details.
    details = view.vault.get_sealed(entry.id, _DETAILS) or {"subject_id": None, "tag": None, "reason": ""}
    return Hold(entry.id, placed_at=entry.at, **details)
