"""The facts that lead from a subject to the requests that name them.

By these, whatever names a person in the register is destroyed no later than the person's own keys.
"""

from collections.abc import Mapping, Sequence

from ...ledger.transaction import Transaction
from ..log.entries import RequestEntry, read_facts
from ..subjects import SubjectRef


def link_facts(request: str, about: Mapping[str, Sequence[str]]) -> list[str]:
    return [f"asked/{ref}/{request}" for ref in (*about["ids"], *about["emails"])]


def interim_keeper(request: str) -> str:
    """Return the name of the key that seals who a request is about, until the subject's own key does."""
    return f"{request}.who"


def unname_request(transaction: Transaction, entry: RequestEntry) -> None:
    transaction.vault.drop(entry.keeper, f"request/{entry.request}")
    transaction.vault.shred_locator(interim_keeper(entry.request))


def unname_requests(transaction: Transaction, refs: Sequence[SubjectRef]) -> None:
    """Destroy what names a subject in their requests, and in unresolved ones from the same email."""
    own = [entry for ref in refs for entry in read_facts(transaction, f"asked/{ref}", RequestEntry)]
    emails = {email for entry in own for email in entry.about["emails"]}
    alike = [entry for email in emails for entry in read_facts(transaction, f"asked/{email}", RequestEntry)]
    for entry in own + [entry for entry in alike if not entry.about["ids"]]:
        unname_request(transaction, entry)
