"""Putting receipts in the ledger, and fetching them.

The entry holds only salted hashes of the subject's id and of who asked. The plain values are sealed
under a key that is destroyed when the watch ends. The salt is derived from the id, so whoever can give
the id can still show that the receipt is about that person.
"""

import uuid
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from ...ledger import Ledger
from ...ledger.tlog.note import to_base64
from ...ledger.transaction import Transaction, View
from ..errors import NotFoundError
from ..log.entries import ReceiptEntry, of_type, read_fact, read_facts, read_trail
from ..subjects import SubjectRef, subject_ref
from .receipt import RECEIPT_VERSION, Openings, Receipt, salted_hash


def file_receipt(
    ledger: Ledger, transaction: Transaction, subject: str, requested_by: str, sets: list[str], **fields: Any
) -> Receipt:
    certificate_id = str(uuid.uuid4())
    salt = _salt(ledger, certificate_id, subject)
    reference = None
    if request := fields.get("request"):
        reference = request["reference"]
        fields["request"] = {**request, "reference": salted_hash(salt, "reference", reference)}
    openings = Openings(salt, subject, requested_by, reference)
    transaction.vault.put_sealed(subject_ref(ledger, subject), f"receipt/{certificate_id}", asdict(openings))
    proof = transaction.certify(
        "receipt",
        version=RECEIPT_VERSION,
        id=certificate_id,
        sets=[f"receipt/{certificate_id}", *sets],
        subject_id=salted_hash(salt, "subject_id", subject),
        requested_by=salted_hash(salt, "requested_by", requested_by),
        **fields,
    )
    return Receipt(proof, openings, transaction.rotations())


def sealed_openings(view: View, entry: ReceiptEntry) -> Openings | None:
    """Return the receipt's plain values, or None once their key is destroyed."""
    sealed = view.vault.get_sealed(entry.subjects[0], f"receipt/{entry.id}")
    return Openings(**sealed) if sealed else None


def fetch_receipt(ledger: Ledger, view: View, entry: ReceiptEntry, subject: str | None = None) -> Receipt:
    """Return an entry's receipt. Given the `subject`, it names the person even after the watch has ended."""
    openings = sealed_openings(view, entry)
    if not openings and subject is not None and subject_ref(ledger, subject) == entry.subjects[0]:
        openings = Openings(_salt(ledger, entry.id, subject), subject)
    return Receipt(view.proof(entry.index), openings or Openings(), view.rotations(entry.index))


def receipt_by_id(ledger: Ledger, certificate_id: str) -> Receipt:
    with ledger.read() as view:
        if certificate_id.isascii() and (entry := read_fact(view, f"receipt/{certificate_id}", ReceiptEntry)):
            return fetch_receipt(ledger, view, entry)
    raise NotFoundError("the ledger has no receipt with this id")


def all_receipts(ledger: Ledger) -> list[Receipt]:
    with ledger.read() as view:
        return [fetch_receipt(ledger, view, entry) for entry in read_facts(view, "receipt", ReceiptEntry)]


def receipts_of(ledger: Ledger, subject: str, refs: Sequence[SubjectRef]) -> list[Receipt]:
    with ledger.read() as view:
        entries = of_type(read_trail(view, refs), ReceiptEntry)
        return [fetch_receipt(ledger, view, entry, subject) for entry in entries]


def _salt(ledger: Ledger, certificate_id: str, subject: str) -> str:
    return to_base64(ledger.lookup.digest("salt", f"{certificate_id}\0{subject}"))
