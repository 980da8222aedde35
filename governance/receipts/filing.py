"""Putting receipts in the ledger, and fetching them.

The entry holds only salted hashes of the subject's ids and of who asked. The plain values are sealed
under a key that is destroyed when the watch ends. The salt is derived from the id, so whoever can give
the id can still show that the receipt is about that person.

No stored receipt is handed out until its proof is checked, since whoever can edit the ledger's tables
need not hold its signing key.
"""

import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any

from msgspec import to_builtins

from ...ledger import Ledger, NotGenuineError
from ...ledger.tlog.chain import key_chain
from ...ledger.tlog.note import VerifierKey, to_base64
from ...ledger.tlog.proof import Proof
from ...ledger.transaction import Transaction, View, damaged
from ..errors import InvalidInputError, NotFoundError
from ..log.entries import ReceiptEntry, of_type, parse_as, read_fact, read_facts, read_trail
from ..log.reports import Verdict
from ..subjects import ScopeId, SubjectRef, subject_ref
from ..validation import require_page
from .ids import opens, salted_hash, signed_id, with_id_key
from .receipt import Openings, Receipt, version_for

_PAGE = 500
_VERDICTS: dict[str, tuple[Verdict, ...]] = {
    **{each.value: (each,) for each in Verdict},
    "not_verified": (Verdict.UNKNOWN, Verdict.STILL_PRESENT),
}


def file_receipt(
    ledger: Ledger,
    transaction: Transaction,
    subject: str,
    requested_by: str,
    sets: list[str],
    found_by_id: Mapping[str, bool],
    **fields: Any,
) -> Receipt:
    """Sign a receipt. `found_by_id` is empty unless the receipt is for several ids."""
    certificate_id, ref = str(uuid.uuid4()), subject_ref(ledger, subject)
    salt, subject = _salt(ledger, certificate_id, subject), _as_named(subject)
    reference = None
    if request := fields.get("request"):
        reference = request["reference"]
        fields["request"] = {**request, "reference": salted_hash(salt, "reference", reference)}
    if terms := fields.get("review", {}).get("terms"):
        fields["review"] = {**fields["review"], "terms": salted_hash(salt, "terms", terms)}
    if found_by_id:
        id_key = _id_key(ledger, certificate_id)
        fields["ids"] = to_builtins([signed_id(*each, salt, id_key) for each in found_by_id.items()])
        transaction.vault.put_sealed(ref, f"receipt_ids/{certificate_id}", list(found_by_id))
    openings = Openings(salt, subject, requested_by, reference)
    transaction.vault.put_sealed(ref, f"receipt/{certificate_id}", asdict(openings))
    proof = transaction.certify(
        "receipt",
        version=version_for(fields),
        id=certificate_id,
        sets=[f"receipt/{certificate_id}", *sets],
        subject_id=salted_hash(salt, "subject_id", subject),
        requested_by=salted_hash(salt, "requested_by", requested_by),
        **fields,
    )
    return Receipt(proof, openings, transaction.rotations(), list(found_by_id))


def sealed_openings(view: View, entry: ReceiptEntry) -> Openings | None:
    """Return the receipt's plain values, or None once their key is destroyed."""
    sealed = view.vault.get_sealed(entry.subjects[0], f"receipt/{entry.id}")
    return Openings(**sealed) if sealed else None


def fetch_receipt(ledger: Ledger, view: View, entry: ReceiptEntry, subject: str | None = None) -> Receipt:
    """Return an entry's receipt. Given the `subject`, it opens for that id even after the watch has ended."""
    return _Stored.read(ledger, view, entry, subject).checked(_Keys.read(ledger, view))


def receipt_entry(view: View, certificate_id: str) -> ReceiptEntry:
    if certificate_id.isascii() and (entry := read_fact(view, f"receipt/{certificate_id}", ReceiptEntry)):
        if entry.id != certificate_id:
            raise damaged(f"entry {entry.index} is not the receipt that was asked for")
        return entry
    raise NotFoundError("the ledger has no receipt with this id")


def receipt_by_id(ledger: Ledger, certificate_id: str, subject: str | None = None) -> Receipt:
    with ledger.read() as view:
        return fetch_receipt(ledger, view, receipt_entry(view, certificate_id), subject)


@dataclass(frozen=True)
class Selection:
    """Which of some receipts to return."""

    verdict: str | None = None
    newest_first: bool = False
    offset: int = 0
    limit: int | None = None

    def __post_init__(self) -> None:
        if self.verdict not in (None, *_VERDICTS):
            raise InvalidInputError(f"verdict must be one of {', '.join(_VERDICTS)}")
        require_page(self.offset, self.limit)

    def of(self, newest: Iterable[ReceiptEntry]) -> list[ReceiptEntry]:
        chosen = (each for each in newest if self.verdict is None or each.verdict in _VERDICTS[self.verdict])
        ordered = chosen if self.newest_first else reversed(list(chosen))
        return list(islice(ordered, self.offset, None if self.limit is None else self.offset + self.limit))


_ALL = Selection()


def newest_receipts(ledger: Ledger, verdict: str | None = None) -> Iterator[ReceiptEntry]:
    """Yield the receipts' entries, unchecked and newest first. No snapshot stays open between pages."""
    before = 2**62
    while True:
        with ledger.read() as view:
            page = view.certified(before, _PAGE)
        if not page:
            return
        before = page[-1].index
        for each in page:
            if each.type == "receipt" and (verdict is None or each.get("verdict") in _VERDICTS[verdict]):
                yield parse_as(each, ReceiptEntry)


def some_receipts(ledger: Ledger, selection: Selection) -> list[Receipt]:
    entries = selection.of(newest_receipts(ledger, selection.verdict))
    with ledger.read() as view:
        keys, stored = _Keys.read(ledger, view), [_Stored.read(ledger, view, entry) for entry in entries]
    return [each.checked(keys) for each in stored]


def all_receipts(ledger: Ledger) -> list[Receipt]:
    with ledger.read() as view:
        keys = _Keys.read(ledger, view)
        stored = [_Stored.read(ledger, view, entry) for entry in read_facts(view, "receipt", ReceiptEntry)]
    return [each.checked(keys) for each in stored]  # Outside the snapshot, which writers may wait for.


def receipts_of(
    ledger: Ledger, subject: str, refs: Sequence[SubjectRef], selection: Selection = _ALL
) -> list[Receipt]:
    with ledger.read() as view:
        keys, entries = _Keys.read(ledger, view), of_type(read_trail(view, refs), ReceiptEntry)
        stored = [_Stored.read(ledger, view, entry, subject) for entry in selection.of(reversed(entries))]
    return [each.checked(keys) for each in stored]


def require_signed(ledger: Ledger, view: View, indexes: Iterable[int]) -> None:
    """Raise unless the ledger signed the receipts at these indexes as they are stored."""
    if proofs := [view.proof(index) for index in indexes]:
        keys = _Keys.read(ledger, view)
        for proof in proofs:
            keys.check(proof)


def key_that_signed(ledger: Ledger, receipt: Receipt) -> str:
    """Return the verifier key that was in use when the receipt was signed. A later key does not accept it."""
    with ledger.read() as view:
        return str(_Keys.read(ledger, view).at(Proof.parse(receipt.certificate.proof).index))


@dataclass(frozen=True)
class _Keys:
    """The log's signing keys, oldest first, and the rotations between them."""

    keys: Sequence[VerifierKey]
    rotations: Sequence[Proof]

    @classmethod
    def read(cls, ledger: Ledger, view: View) -> "_Keys":
        rotations = view.rotations()
        try:
            return cls(key_chain(rotations, ledger.key_set.public) or [ledger.signer(view).key], rotations)
        except NotGenuineError:
            raise damaged("a rotation of its signing key is not what was signed") from None

    def rotations_before(self, index: int) -> list[Proof]:
        return [each for each in self.rotations if each.index < index]

    def at(self, index: int) -> VerifierKey:
        return self.keys[len(self.rotations_before(index))]

    def check(self, proof: Proof) -> None:
        try:
            proof.verify([self.at(proof.index)])
        except NotGenuineError:
            raise damaged(f"the receipt in entry {proof.index} is not what was signed") from None


@dataclass(frozen=True)
class _Stored:
    """A receipt's parts as they lie in the ledger, unchecked."""

    proof: Proof
    openings: Openings
    ids: Sequence[str] = ()

    @classmethod
    def read(cls, ledger: Ledger, view: View, entry: ReceiptEntry, subject: str | None = None) -> "_Stored":
        proof = view.proof(entry.index)
        if not entry.subjects:
            raise damaged(f"the receipt in entry {entry.index} names no subject")
        if openings := sealed_openings(view, entry):
            ids = entry.ids and view.vault.get_sealed(entry.subjects[0], f"receipt_ids/{entry.id}")
            return cls(proof, openings, ids or ())
        if subject is None:
            return cls(proof, Openings())
        if subject_ref(ledger, subject) == entry.subjects[0]:
            return cls(proof, Openings(_salt(ledger, entry.id, subject), _as_named(subject)))
        id_key = _id_key(ledger, entry.id)
        if any(opens(each, subject, None, id_key) for each in entry.ids):
            return cls(with_id_key(proof, id_key), Openings(), [subject])
        return cls(proof, Openings())

    def checked(self, keys: _Keys) -> Receipt:
        keys.check(self.proof)
        return Receipt(self.proof, self.openings, keys.rotations_before(self.proof.index), self.ids)


def _as_named(subject: str) -> str:
    """Return a receipt's `subject_id`. A scope's field is in a block of its own."""
    return subject.value if isinstance(subject, ScopeId) else subject


def _salt(ledger: Ledger, certificate_id: str, subject: str) -> str:
    return to_base64(ledger.lookup.digest("salt", f"{certificate_id}\0{subject}"))


def _id_key(ledger: Ledger, certificate_id: str) -> str:
    return to_base64(ledger.lookup.digest("id key", certificate_id))
