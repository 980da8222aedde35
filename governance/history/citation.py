"""Checking search hits against the ledger. A hit `matches` only if its text was compared, and is the same.

A store may rewrite what it is given, so a hit is never compared with what an add sent.
"""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

from ...adapters.answers import Hit, hits_in
from ...adapters.calls import Status
from ...ledger import Ledger
from ..errors import InvalidInputError
from ..subjects import subject_ref
from .queries import ChainFinder
from .timeline import Event

MAX_HITS = 1000
LIMIT = (
    "Compares each hit's text, as given, with the text last recorded for its id, which needs keep_content. "
    "It does not say that the text is true, and ignores metadata. A claimed actor is not authenticated."
)


class Match(StrEnum):
    MATCHES = "matches"
    CHANGED = "changed"
    UNRECORDED = "unrecorded"
    CANNOT_TELL = "cannot_tell"


@dataclass(frozen=True)
class Citation:
    memory_id: str | None
    status: Match
    reason: str | None = None
    written: Event | None = None
    """The last recorded write: who made it, when, and what they declared."""


@dataclass(frozen=True)
class Citations:
    hits: Sequence[Citation]
    """In the order of the results."""
    limit: str = LIMIT

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def cite(ledger: Ledger, results: Any, store: str | None) -> Citations:
    if (hits := hits_in(results)) is None:
        raise InvalidInputError("results must be what a search returned, or a list of its hits")
    if len(hits) > MAX_HITS:
        raise InvalidInputError(f"at most {MAX_HITS:,} hits can be cited at once")
    if any(re.search("[\ud800-\udfff]", hit.id or "") for hit in hits):
        raise InvalidInputError("a hit's id cannot be written as UTF-8 text")
    ledger.flush()
    with ledger.read() as view:
        finder = ChainFinder(view, store)
        return Citations([_citation(ledger, finder, hit) for hit in hits])


def _citation(ledger: Ledger, finder: ChainFinder, hit: Hit) -> Citation:
    if hit.id is None:
        return Citation(None, Match.CANNOT_TELL, "hit_has_no_id")
    found = [chain for chain in finder.of_memory(hit.id) if chain.writes]
    if len(found) > 1:
        return Citation(hit.id, Match.CANNOT_TELL, "id_in_several_stores")
    if not found:
        others = finder.of_subject(subject_ref(ledger, hit.subject)) if hit.subject else ()
        if any(chain.key.nameless and chain.current_writes for chain in others):
            return Citation(hit.id, Match.CANNOT_TELL, "writes_without_ids")
        return Citation(hit.id, Match.UNRECORDED, "no_write_names_it")
    [chain] = found
    last, status, reason = chain.writes[-1], Match.CANNOT_TELL, None
    if not chain.current_writes:
        status, reason = Match.CHANGED, "recorded_as_deleted"
    elif last.status is not Status.APPLIED:
        reason = "write_not_settled"
    elif hit.text is None:
        reason = "hit_has_no_text"
    elif (text := chain.timeline.text(last, chain.key.reference)) is None:
        reason = "text_not_kept"
    elif text != hit.text:
        status, reason = Match.CHANGED, "text_differs"
    else:
        status = Match.MATCHES
    return Citation(hit.id, status, reason, chain.timeline.event(last))
