"""Which legal holds keep which data.

A hold is checked in the transaction that would admit a delete or raise a fence, so it stops every
delete that has not begun. No refusal advises a release: that is a legal decision, and it starts erasures.
"""

from collections.abc import Collection, Sequence
from typing import Any

from ...ledger.transaction import Transaction, View
from ..errors import LegalHoldError
from ..log.entries import HoldEntry, read_facts
from ..subjects import SubjectRef
from .subject_log import SubjectLog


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
