"""`governor.requests`: the desk, with a second person for the answers that erase."""

from collections.abc import Iterable, Iterator, Mapping

from ..mentions.model import Review, require_decisions
from ..mentions.scan import SCAN_TIMEOUT
from ..requests.answers import Answer
from ..requests.desk import Desk
from ..state.declarations import MemoryId
from ..stores.store_set import StoreSet
from ..validation import DEFAULT_TIMEOUT, memory_id_text
from .actions import CarryOutReview, Correct, EraseMemories, chosen_ids, given_terms
from .procedure import Approvals, Approved


class DeskForTwo(Desk):
    def __init__(self, stores: StoreSet, approvals: Approvals) -> None:
        super().__init__(stores)
        self._approvals = approvals

    def approve(self, reference: str, *, timeout: float = DEFAULT_TIMEOUT) -> Approved:
        """Approve and carry out what waits for this request, or under this id."""
        return self._approvals.approve(self._approvals.id_for(reference), timeout=timeout)

    def decline(self, reference: str) -> None:
        """Decline what waits for this request, or under this id. The request stays open."""
        self._approvals.decline(self._approvals.id_for(reference))

    def answer_correction(
        self,
        reference: str,
        memory_id: MemoryId,
        text: str,
        expected: str | None = None,
        *,
        store: str | None = None,
        more: bool = False,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Answer:
        self._approvals.ask_if_needed(
            lambda: Correct(memory_id_text(memory_id), text, expected, store, more=more, reference=reference),
            timeout,
        )
        return super().answer_correction(
            reference, memory_id, text, expected, store=store, more=more, timeout=timeout
        )

    def answer_memories(
        self,
        reference: str,
        memory_ids: Iterable[MemoryId],
        *,
        store: str | None = None,
        more: bool = False,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Answer:
        self._approvals.ask_if_needed(
            lambda: EraseMemories(chosen_ids(memory_ids), store, more=more, reference=reference), timeout
        )
        return super().answer_memories(reference, memory_ids, store=store, more=more, timeout=timeout)

    def answer_mentions(
        self,
        reference: str,
        terms: Iterable[str],
        decisions: Mapping[str, Review],
        *,
        timeout: float = SCAN_TIMEOUT,
    ) -> Answer:
        terms = list(terms) if isinstance(terms, Iterator) else terms
        self._approvals.ask_if_needed(
            lambda: CarryOutReview(require_decisions(decisions), given_terms(terms), reference=reference),
            timeout,
        )
        return super().answer_mentions(reference, terms, decisions, timeout=timeout)

    def answer_inferred(
        self, reference: str, decisions: Mapping[str, Review], *, timeout: float = DEFAULT_TIMEOUT
    ) -> Answer:
        self._approvals.ask_if_needed(
            lambda: CarryOutReview(require_decisions(decisions), None, reference=reference), timeout
        )
        return super().answer_inferred(reference, decisions, timeout=timeout)
