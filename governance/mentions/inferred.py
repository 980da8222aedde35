"""Reviewing the memories that were inferred from calls in which a person spoke.

Such a memory names no speaker, and may be about anyone in the call. So only a reviewer can have it erased,
and the person's erasure is `unknown` until each has been erased or kept. A decision holds for that person
alone: the same memory comes up again for each other speaker.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ...adapters.calls import ObjectId
from ...adapters.rights.scanning import RowKind, TextRow
from ...ledger.transaction import Transaction
from ..actor import actor_fields
from ..concurrency import wait_for_all
from ..erasure.procedure import erase
from ..erasure.run import ErasureRun
from ..erasure.scope import Scope
from ..errors import StoreFailedError, UnsupportedStoreError
from ..fields.finding import Memory, find
from ..fields.rows import held_memories
from ..receipts.receipt import Receipt
from ..state.fence import fence_on
from ..state.restrictions import as_restriction_change
from ..state.storage.rebuilds import turn
from ..state.ties import Tie, tie_for_good
from ..stores.fields import setting_of
from ..stores.governed import GovernedStore
from ..stores.person import Person
from ..stores.store_set import StoreSet
from ..subjects import ANYBODY, SubjectId
from ..validation import DEFAULT_TIMEOUT, require_text
from .hits import hit_of
from .model import Findings, Hit, Mentions, Review
from .review import carry_out, sign_review
from .scan import chosen_stores, record_shown
from .signing import Reviewed


def inferred(
    stores: StoreSet, subject_id: SubjectId, *, store: str | None = None, timeout: float = DEFAULT_TIMEOUT
) -> Mentions:
    """Return the memories that are still to be decided. Nothing is changed."""
    found = _look(_with_fields(stores, store), stores.person(stores.ids(subject_id)), timeout)
    record_shown(found.hits)
    return Mentions(hit.mention for hit in found.hits)


def review_inferred(
    stores: StoreSet,
    subject_id: SubjectId,
    decisions: Mapping[str, Review],
    *,
    requested_by: str = "system",
    store: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    extra: Mapping[str, Any] | None = None,
) -> Receipt:
    """Carry out the decisions. Return a new receipt of the person's erasure or, before one, the review's."""
    person, chosen = stores.person(stores.ids(subject_id)), _with_fields(stores, store)
    require_text("requested_by", requested_by)
    reviewed = carry_out(stores, partial(_look, chosen, person, timeout), decisions)
    with stores.ledger.read() as view:
        fenced, now = tuple(ref for ref in person.refs if fence_on(view, ref)), view.size()
    is_erased = person.refs[0] in fenced
    review = sign_review(
        stores, person, reviewed, requested_by, every_store=False, extra=None if is_erased else extra
    )
    stores.ledger.commit(partial(_record, person, reviewed, review, actor_fields()))
    if not is_erased:
        return review
    scope = Scope.erasure(Person(person.ids, fenced), requested_by, resumes=now, extra=extra or {})
    return stores.announce(erase(ErasureRun(stores, scope, timeout)))


def _with_fields(stores: StoreSet, name: str | None) -> list[GovernedStore]:
    named = chosen_stores(stores, name)
    with stores.ledger.read() as view:
        chosen = [each for each in named if setting_of(view, each.place)]
    if not chosen:
        raise UnsupportedStoreError(
            'nobody has recorded who spoke in these stores\' calls: give one subject_fields=["actor_id"]'
        )
    return chosen


def _look(stores: Sequence[GovernedStore], person: Person, timeout: float) -> Findings:
    deadline, hits = time.monotonic() + timeout, dict[GovernedStore, list[Hit]]()

    def look_in(governed: GovernedStore) -> None:
        with turn(governed, deadline), governed.reporting_failures():
            hits[governed] = _hits(governed, person, deadline)

    if late := wait_for_all({each: each.pool.start(partial(look_in, each)) for each in stores}, deadline):
        raise StoreFailedError(f"the store {late[0].name} did not answer in time: give a longer timeout")
    classes = {each: dict.fromkeys(("memories", "history")) for each in stores}
    return Findings([hit for each in stores for hit in hits[each]], classes)


def _hits(governed: GovernedStore, person: Person, deadline: float) -> list[Hit]:
    fields, ids = governed.store.fields(), set(map(governed.store.normalize_subject, person.ids))
    assert fields  # No other store is given subject fields.
    found = [find(governed, fields, each, ids, deadline) for each in sorted(ids)]
    theirs = {key for each in found for key in each.theirs}
    memories = {key: e for each in found for key, e in each.to_review.items() if key not in theirs}
    last_texts = fields.last_texts([key for key, each in memories.items() if not each.row])
    with governed.ledger.read() as view:
        held = held_memories(governed, view, memories)
    hits = []
    for key, memory in sorted(memories.items(), key=lambda each: (_made_at(each[1]), each[0])):
        hit = hit_of(governed, [_row(key, memory, last_texts)], memory.owner or ANYBODY, memory.user or None)
        hits.append(replace(hit, mention=replace(hit.mention, held=ObjectId("memory", key) in held)))
    return hits


def _row(key: str, memory: Memory, last_texts: Mapping[str, str | None]) -> TextRow:
    """A deleted memory is shown as the last text in its history, and erased as a memory is."""
    if not memory.row:
        return TextRow(RowKind.MEMORY, "history", key, memory.user, {"data": last_texts.get(key)}, {}, [key])
    texts = {name: memory.row[name] for name in ("data", "memory") if name in memory.row}
    return TextRow(RowKind.MEMORY, "memories", key, memory.user, texts, {}, [key])


def _made_at(memory: Memory) -> str:
    return str((memory.row or {}).get("created_at") or "")


def _record(
    person: Person, reviewed: Reviewed, review: Receipt, actor: Mapping[str, str], transaction: Transaction
) -> None:
    """Keep the decisions. What was erased is now the person's, so every replica purges its history."""
    left = {(hit.governed, hit.rows[0].id) for hit in reviewed.after.hits}
    erased = [hit for hit in reviewed.decided("erase") if (hit.governed, hit.rows[0].id) not in left]
    for governed in reviewed.after.classes:
        ties = {
            how: [hit.rows[0].id for hit in hits if hit.governed is governed]
            for how, hits in ((Tie.DECIDED, reviewed.kept), (Tie.FILED, erased))
        }
        if any(ties.values()):
            for ref in person.refs:
                tie_for_good(transaction, ref, governed.place, ties)
            transaction.append(
                "inferred_review",
                subjects=list(person.refs),
                instance=governed.instance,
                receipt=review.certificate.certificate_id,
                kept=len(ties[Tie.DECIDED]),
                erased=len(ties[Tie.FILED]),
                **as_restriction_change(transaction, person.refs),
                **actor,
            )
