"""Following a write that the store has queued to its end, so that the objects it made become known.

The write path follows each in the background, which a restart can cut short. So erasure and retention
ask again about any that are left.
"""

from ...adapters.calls import Outcome, Status
from ...adapters.copies import RateLimited
from ...adapters.http.retries import polling
from ...ledger.transaction import Transaction
from ..log.entries import WriteEntry
from ..stores.governed import GovernedStore
from .outcomes import append_outcome, outcome_fields, task_name


def follow(governed: GovernedStore, intent: WriteEntry, *, reopen: bool = False) -> bool:
    """Ask the store about a queued write, and record its end. Return whether there is no more to ask.

    With `reopen`, a write that is still running gets another `settle_after`.
    """
    ledger, ref, name = governed.ledger, intent.subjects[0], task_name(intent)
    ledger.flush()
    with ledger.read() as view:
        task = view.vault.get_sealed(ref, name)
    if task is None:
        return True
    try:
        with polling(for_erasure=reopen):
            outcome = governed.store.follow(task)
    except RateLimited:  # The store can answer later, so time alone must not settle the write.
        outcome = Outcome(Status.ACCEPTED)
    except Exception:  # Without an answer, `settle_after` decides.
        return False
    running = outcome.status is Status.ACCEPTED

    def record(transaction: Transaction) -> None:
        if transaction.vault.get_sealed(ref, name) is None:
            return
        if running:
            append_outcome(transaction, intent, Status.ACCEPTED, task=True)
            return
        transaction.vault.drop(ref, name)
        fields = outcome_fields(transaction, intent, outcome)
        append_outcome(transaction, intent, outcome.status, ended=True, **fields)

    if reopen or not running:
        ledger.commit(record)
    return not running
