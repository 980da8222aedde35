"""What an ephemeral process does at exit: it purges the history that it wrote, and retires itself.

A held row stays, and so does the instance if any row is left.
"""

import logging
from collections.abc import Sequence
from functools import partial

from ...adapters.calls import error_class
from ...adapters.own_copies import OwnCopies, WrittenRow
from ...ledger import Ledger
from ..stores.ephemeral import declarations, declared_here, has_gone, record_leaving, withdraw
from ..subjects import SubjectRef, subject_ref
from .holds import all_holds, holds_on

logger = logging.getLogger("quietus")


def _removable(ledger: Ledger, rows: Sequence[WrittenRow]) -> list[bool]:
    """Say of each row whether no hold keeps it. Any hold keeps a row whose owner is not known."""
    with ledger.read() as view:
        if not all_holds(view):
            return [True] * len(rows)
        owners = view.vault.owners("memory", [row.memory for row in rows if row.memory])
        whose = [
            (
                *map(SubjectRef, owners.get(row.memory or "", ())),
                *(subject_ref(ledger, s) for s in row.subjects),
            )
            for row in rows
        ]
        free = {refs: bool(refs) and not holds_on(view, refs) for refs in set(whose)}
    return [free[refs] for refs in whose]


def _leave(ledger: Ledger, instance: str, copies: OwnCopies) -> None:
    """Purge the copies if no other process still has them, and only then record the leaving."""
    ledger.flush()
    with ledger.read() as view:
        declared = declarations(view, instance)
    others = [each for each in declared if each.process != ledger.liveness.name()]
    if len(others) == len(declared):
        return
    is_clean = False
    try:
        is_clean = (bool(others) and not has_gone(ledger, others)) or copies.purge(
            partial(_removable, ledger)
        )
    finally:
        if is_clean:
            ledger.commit(partial(record_leaving, ledger, instance))
        else:
            ledger.commit(lambda transaction: withdraw(transaction, instance))
            logger.warning(
                "the instance %s is not retired, since its history still has rows. Once that file is "
                "destroyed, run `quietus store retire`",
                instance,
            )


def leave_all() -> None:
    """Purge and retire each instance that this process has declared ephemeral. It is for the exit."""
    for ledger, instance, copies in declared_here():
        try:
            _leave(ledger, instance, copies)
        except Exception as error:
            logger.warning("the history of %s was not purged at exit (%s)", instance, error_class(error))
