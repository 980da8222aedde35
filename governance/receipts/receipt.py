"""A receipt: one signed entry, its proof, and the words that open the entry's commitments.

The document is derived from those three alone. Verifying derives it again and compares, so no field of
the document can say what the ledger did not sign.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from ...ledger.tlog.proof import Proof
from ..log.entries import ReceiptEntry, parse_as
from ..log.reports import Derived, Kind, SealingReport, StoreReport, Verdict
from .coverage import SEEN_AS_SPEAKER, SPEAKER_NOTICE
from .features import blocks_in
from .ids import IdReport, id_key_in, opens, unseen_ids_warning
from .vendor import awaits_vendor, vendor_only

RECEIPT_VERSION = 3


def version_for(fields: Mapping[str, Any]) -> int:
    """Return the oldest version that has these signed fields, so that older verifiers accept all they can."""
    if blocks_in(fields):
        return RECEIPT_VERSION
    return 2 if "sealing" in fields else 1


@dataclass(frozen=True)
class Certificate:
    certificate_id: str
    subject_id: str | None
    requested_by: str | None
    salt: str | None
    issued_at: str
    manifest_hash: str
    proof: str = field(repr=False)


@dataclass(frozen=True)
class Downstream:
    called: bool
    error: str | None
    ok: bool | None
    verified: bool | None


@dataclass(frozen=True)
class AnsweredRequest:
    reference: str | None
    regulation: str
    received: str
    due: str


@dataclass(frozen=True, kw_only=True)
class ReceiptDocument:
    """A receipt's JSON. A field that has a default is left out when it is empty."""

    version: int
    kind: Kind
    follows: str | None
    verdict: Verdict
    complete: bool
    data_found: bool
    downstream: Downstream
    stores: tuple[StoreReport, ...]
    not_covered: tuple[str, ...]
    derived: Derived | None = None
    sealing: SealingReport | None = None
    request: AnsweredRequest | None = None
    certificate: Certificate
    key_rotations: tuple[str, ...] = ()


@dataclass(frozen=True)
class Openings:
    """The plain values that a receipt's entry holds only as salted hashes."""

    salt: str | None = None
    subject_id: str | None = None
    requested_by: str | None = None
    reference: str | None = None


class Receipt:
    """What was found after a delete, signed. It never changes: a later check issues one that `follows` it."""

    def __init__(
        self, proof: Proof, openings: Openings, rotations: Sequence[Proof] = (), known_ids: Sequence[str] = ()
    ) -> None:
        """Each of `known_ids` is named in `ids` only if it opens one of the entry's commitments."""
        self._entry = proof.entry()
        signed = parse_as(self._entry, ReceiptEntry)
        self.kind = Kind(signed.kind)
        self.probe = signed.probe
        """Whether it is about the throwaway subject of `doctor`, and no person."""
        self.follows = signed.follows
        self.verdict = signed.verdict
        self.complete = signed.verified and signed.is_of_erasure
        self.data_found = signed.data_found
        self.scope = signed.scope.field if signed.scope else None
        """The field whose value the receipt is about, if that is not the user."""
        self.subject = signed.subject_named(openings.subject_id)
        """The person's id or the scope, as `recheck` and `readmit` take it. None if this copy has no name."""
        self.ids = _id_reports(signed, openings, id_key_in(proof), known_ids)
        """Each id that the receipt is for, and whether it had data. It is signed, in the proof's entry."""
        self.warning = unseen_ids_warning(self.ids)
        """A sentence for people, if only some of the ids had data."""
        self.downstream_verified = {Verdict.VERIFIED: True, Verdict.STILL_PRESENT: False}.get(self.verdict)
        self.downstream_error = signed.downstream.error
        self.stores = signed.stores
        self.vendor_only = vendor_only(signed.stores)
        """For each store that keeps what only its vendor can erase: what is `gone`, and `remaining`."""
        self.awaits_vendor = awaits_vendor(signed.stores, signed.derived)
        """Whether that is all that keeps the receipt from being verified."""
        self.not_covered = signed.not_covered
        self.notice = SPEAKER_NOTICE if SEEN_AS_SPEAKER in self.not_covered else None
        """A sentence for people, if rows that may be the person's were seen under other users, and left."""
        self.scrubs = signed.scrubs
        """The scrubs that came after the subject's data was deleted. It is signed, in the proof's entry."""
        self.derived = signed.derived
        self.sealing = signed.sealing
        """What became of the person's sealing key, and whether their words were ever in the clear."""
        self.features = blocks_in(self._entry.fields)
        """The signed block of each feature that the receipt is about, such as `correction`, by name."""
        asked, delete = signed.request, signed.downstream
        request = (
            AnsweredRequest(openings.reference, asked.regulation, asked.received, asked.due)
            if asked
            else None
        )
        self.request: Mapping[str, str | None] | None = asdict(request) if request else None
        """The request that it answers: its `reference`, `regulation`, `received` and `due`."""
        self.certificate = Certificate(
            signed.id,
            openings.subject_id,
            openings.requested_by,
            openings.salt,
            signed.issued_at,
            signed.manifest_hash,
            str(proof),
        )
        self._document = ReceiptDocument(
            version=signed.version,
            kind=self.kind,
            follows=self.follows,
            verdict=self.verdict,
            complete=self.complete,
            data_found=self.data_found,
            downstream=Downstream(delete.called, delete.error, delete.ok, self.downstream_verified),
            stores=self.stores,
            not_covered=self.not_covered,
            derived=self.derived,
            sealing=self.sealing,
            request=request,
            certificate=self.certificate,
            key_rotations=tuple(map(str, rotations)),
        )

    def to_dict(self) -> dict[str, Any]:
        document: dict[str, Any] = json.loads(self.to_json())
        return document

    def to_json(self) -> str:
        # These three are copied as they were signed, with any field that a later release has added.
        signed = {name: self._entry.get(name) for name in ("stores", "derived", "sealing")}
        document = vars(self._document) | signed | self.features
        for name in ("derived", "sealing", "request", "key_rotations"):
            if not document[name]:
                del document[name]
        return json.dumps(document, indent=2, default=vars)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Receipt) and other.certificate == self.certificate

    def __hash__(self) -> int:
        return hash(self.certificate)

    def __repr__(self) -> str:
        """Describe the receipt without the subject's id, since this ends up in logs."""
        found = "" if self.data_found else ", no data found"
        if self.warning:
            found = f", no data found under {sum(not e.data_found for e in self.ids)} of {len(self.ids)} ids"
        if self.derived and self.derived.remaining:
            found += f", {self.derived.remaining} derived not erased"
        if self.notice:
            found += ", seen as a speaker in other users' rows"
        if self.awaits_vendor:
            found += ", awaiting the vendor"
        return f"<Receipt {self.certificate.certificate_id}: {self.kind}, {self.verdict}{found}>"


def _id_reports(
    signed: ReceiptEntry, openings: Openings, id_key: str | None, known_ids: Sequence[str]
) -> tuple[IdReport, ...]:
    if not signed.ids:
        return (IdReport(signed.subject_named(openings.subject_id), signed.data_found),)
    unplaced = list(dict.fromkeys(filter(None, [openings.subject_id, *known_ids])))
    reports = []
    for each in signed.ids:
        if name := next((name for name in unplaced if opens(each, name, openings.salt, id_key)), None):
            unplaced.remove(name)
        reports.append(IdReport(name, each.data_found))
    return tuple(reports)
