"""The state that the steps of one erasure, dry run or recheck share.

`erasure.py` says which steps are taken, and `signing.py` turns what they saw into a receipt. The steps
run in rounds, each with one `Visit` to each store. A write that lands meanwhile calls for another round.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...ledger import Ledger
from ...ledger.tlog.entry import Entry
from ...ledger.transaction import Transaction, View
from ..actor import actor_fields
from ..concurrency import run_concurrently
from ..receipts.receipt import Kind, Receipt
from ..state.fence import Person, fence_stands
from ..state.subject_log import Past
from ..stores import GovernedStore
from .drain import Drain
from .instances import Elsewhere, look_elsewhere
from .lineage import Descendant, descendants, remaining
from .signing import compose_receipt
from .store_run import Visit

_GRACE_SECONDS = 1.0
"""For the last read-back, which begins at the deadline."""


@dataclass(frozen=True)
class Claim:
    """What a receipt is to be about."""

    kind: Kind
    of: Kind
    """The same as `kind`, except for a recheck: there, the kind of receipt that it checks again."""
    requested_by: str
    fenced_at: int | None = None
    """The log index since which the fence must have stood. With None, later writes are allowed."""
    extra: Mapping[str, Any] = field(default_factory=dict)
    """More fields to sign."""


class Inquiry:
    def __init__(
        self,
        ledger: Ledger,
        stores: Sequence[GovernedStore],
        person: Person,
        timeout: float,
        *,
        with_derived: bool = False,
    ) -> None:
        self.ledger, self.stores, self.person = ledger, stores, person
        self.attribution = actor_fields()
        self.deadline = time.monotonic() + timeout
        self.drain = Drain(ledger, person.refs, stores)
        self.visits: list[Visit] = []
        """Those of the current round."""
        self._earlier: list[Visit] = []
        self.own_writes: set[int] = set()
        """The log indexes of the deletes that this receipt is about, which cast no doubt on it."""
        self.timeout, self.with_derived = timeout, with_derived
        self.derived: list[Descendant] | None = None
        """What remained of the derived memories when they were first looked for."""
        self.derived_results: dict[tuple[str, str, str], tuple[str, str | None]] = {}
        """By `Descendant.key`: the verdict and receipt id of each whose erasure was not verified."""
        self.derived_receipts: list[Receipt] = []

    @property
    def all_visits(self) -> list[Visit]:
        """Those of every round, oldest first."""
        return self._earlier + self.visits

    def time_left(self) -> float:
        return self.deadline - time.monotonic()

    def halfway(self) -> float:
        """A deadline for a wait, which leaves half of the time for the steps after it."""
        return (time.monotonic() + self.deadline) / 2

    def begin_round(self, *, may_write: bool = True, timeout: float | None = None) -> None:
        if timeout is not None:
            self.deadline = time.monotonic() + timeout
        self._earlier += self.visits
        self.visits = [
            Visit(each, self.person.ids, self.deadline, may_write=may_write) for each in self.stores
        ]

    def in_each_store(self, steps: Callable[[Visit], None]) -> None:
        """Side by side, so that one that fails or hangs does not stop the others."""
        late = self.visits
        try:
            late = run_concurrently(steps, self.visits, max(self.deadline, time.monotonic()) + _GRACE_SECONDS)
        finally:
            for visit in late:
                visit.called_off = True

    def disturbed(self) -> bool:
        """Whether a write may have landed since the drain."""
        return bool(self.drain.unsettled) or self.written_since()

    def written_since(self) -> bool:
        with self.ledger.read() as view:
            return bool(self.later_writes(view))

    def sign(self, claim: Claim) -> Receipt:
        return self.ledger.commit(lambda each: compose_receipt(self, each, claim, self._lineage(each, claim)))

    def sign_unless_derived(self, claim: Claim) -> Receipt | list[Descendant]:
        """The receipt, unless derived memories were asked for and remain: then those, to be erased first."""

        def work(transaction: Transaction) -> Receipt | list[Descendant]:
            lineage = self._lineage(transaction, claim)
            stands = claim.fenced_at is not None and fence_stands(transaction, self.person, claim.fenced_at)
            return (stands and remaining(lineage)) or compose_receipt(self, transaction, claim, lineage)

        return self.ledger.commit(work) if self.with_derived else self.sign(claim)

    def _lineage(self, view: View, claim: Claim) -> list[Descendant]:
        return descendants(view, self.person.refs) if claim.of is Kind.ERASURE else []

    def may_land(self, claim: Claim, later: list[Entry]) -> list[Entry]:
        """The writes that may reach a store after its read-back, and so rule out "verified"."""
        return self.drain.unsettled + (later if claim.fenced_at is not None else [])

    def not_covered(self) -> list[str]:
        return [name for each in self.stores for name in each.store.not_covered]

    def past(self, view: View) -> Past:
        return Past(self.person.refs, view.trail(self.person.refs))

    def elsewhere(self, view: View, past: Past, of: Kind) -> Elsewhere:
        return look_elsewhere(
            self.ledger, view, past, self.person.refs, self.stores, all_places=of is Kind.ERASURE
        )

    def later_writes(self, view: View) -> list[Entry]:
        """Others' writes for this person since the drain."""
        own = self.own_writes.union(*(visit.own_writes for visit in self.all_visits))
        return [write for write in self.drain.later(view) if write.index not in own]
