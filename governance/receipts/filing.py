"""Receipts going into the ledger and coming out of it.

The entry holds only salted hashes of the subject's id and of who asked. The plain values, its
"openings", are encrypted under a key that is destroyed when the watch ends. The salt is derived from
the id, so whoever can give the id can still show that the receipt is about it.
"""

import uuid
from dataclasses import asdict
from typing import Any

from ...ledger import Ledger
from ...ledger.tlog.entry import Entry
from ...ledger.tlog.note import to_base64
from ...ledger.transaction import Transaction, View
from ..subjects import subject_ref
from .receipt import RECEIPT_VERSION, Openings, Receipt, committed


def file_receipt(
    ledger: Ledger, transaction: Transaction, subject: str, requested_by: str, sets: list[str], **fields: Any
) -> Receipt:
    certificate_id = str(uuid.uuid4())
    salt = _salt(ledger, certificate_id, subject)
    reference = None
    if request := fields.get("request"):
        reference = request["reference"]
        fields["request"] = {**request, "reference": committed(salt, "reference", reference)}
    openings = Openings(salt, subject, requested_by, reference)
    transaction.vault.put_sealed(subject_ref(ledger, subject), f"receipt/{certificate_id}", asdict(openings))
    proof = transaction.certify(
        "receipt",
        version=RECEIPT_VERSION,
        id=certificate_id,
        sets=[f"receipt/{certificate_id}", *sets],
        subject_id=committed(salt, "subject_id", subject),
        requested_by=committed(salt, "requested_by", requested_by),
        **fields,
    )
    return Receipt(proof, openings, transaction.rotations())


def fetch_receipt(ledger: Ledger, view: View, entry: Entry, subject: str | None = None) -> Receipt:
    openings = Openings()
    if sealed := view.vault.get_sealed(entry.subjects[0], f"receipt/{entry['id']}"):
        openings = Openings(**sealed)
    elif subject is not None and subject_ref(ledger, subject) == entry.subjects[0]:
        openings = Openings(_salt(ledger, entry["id"], subject), subject)
    return Receipt(view.proof(entry.index), openings, view.rotations(entry.index))


def _salt(ledger: Ledger, certificate_id: str, subject: str) -> str:
    return to_base64(ledger.lookup.digest("salt", f"{certificate_id}\0{subject}"))
