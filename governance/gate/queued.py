"""Following a write that the store has queued to its end, so that the objects it made become known.

The write path follows each in the background, which a restart can cut short. So erasure and retention
ask again about any that are left.
"""

from collections.abc import Sequence
from enum import Enum, auto

from ...adapters.calls import Outcome, Status
from ...adapters.copies import RateLimited
from ...adapters.http.retries import polling
from ...ledger.transaction import Transaction
from ..log.entries import WriteEntry
from ..stores.governed import GovernedStore
from .outcomes import append_outcome, outcome_fields, task_name


class Poll(Enum):
    NO_MORE_TO_ASK = auto()
    RUNNING = auto()
    RATE_LIMITED = auto()
    FAILED = auto()


def follow(governed: GovernedStore, intent: WriteEntry, parts: Sequence[WriteEntry] = ()) -> bool:
    """Poll a queued write, and return whether there is no more to ask."""
    return poll(governed, intent, parts) is Poll.NO_MORE_TO_ASK


def poll(
    governed: GovernedStore, intent: WriteEntry, parts: Sequence[WriteEntry] = (), *, reopen: bool = False
) -> Poll:
    """Ask the store about a queued write, and record its end, with that of these `parts` of it.

    With `reopen`, a write that is still running gets another `settle_after`.
    """
    ledger, intents = governed.ledger, [intent, *parts]
    ledger.flush()
    with ledger.read() as view:
        task = next(filter(None, (view.vault.get_sealed(e.subjects[0], task_name(e)) for e in intents)), None)
    if task is None:
        return Poll.NO_MORE_TO_ASK
    try:
        with polling(for_erasure=reopen):
            outcome = governed.store.follow(task)
        result = Poll.RUNNING if outcome.status is Status.ACCEPTED else Poll.NO_MORE_TO_ASK
    except RateLimited:  # The store can answer later, so time alone must not settle the write.
        outcome, result = Outcome(Status.ACCEPTED), Poll.RATE_LIMITED
    except Exception:  # Without an answer, `settle_after` decides.
        return Poll.FAILED
    running = outcome.status is Status.ACCEPTED

    def record(transaction: Transaction, intent: WriteEntry) -> None:
        ref, name = intent.subjects[0], task_name(intent)
        if transaction.vault.get_sealed(ref, name) is None:
            return
        if running:
            append_outcome(transaction, intent, Status.ACCEPTED, task=True)
            return
        transaction.vault.drop(ref, name)
        fields = outcome_fields(transaction, intent, outcome)
        append_outcome(transaction, intent, outcome.status, ended=True, **fields)

    def record_all(transaction: Transaction) -> None:
        for each in intents:
            record(transaction, each)

    if reopen or not running:
        ledger.commit(record_all)
    return result
