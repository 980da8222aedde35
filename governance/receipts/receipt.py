"""A receipt: one signed entry, its proof, and the words that open its two commitments.

The document is derived from those alone. Verifying derives it again and compares, so no field of
it can say what the ledger did not sign.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

from ...ledger.keys.crypto import commitment
from ...ledger.tlog.note import from_base64
from ...ledger.tlog.proof import Proof

RECEIPT_VERSION = 1


class Verdict(StrEnum):
    """In order, from best to worst."""

    VERIFIED = "verified"
    UNKNOWN = "unknown"
    STILL_PRESENT = "still_present"

    @classmethod
    def worst(cls, verdicts: Iterable["Verdict"]) -> "Verdict":
        """Of none, `unknown`: nobody looked."""
        return max(verdicts, key=list(cls).index, default=cls.UNKNOWN)


class Kind(StrEnum):
    ERASURE = "erasure"
    RECHECK = "recheck"
    STORE_DELETE = "store_delete"
    RETENTION = "retention"
    MEMORY = "memory"


@dataclass(frozen=True)
class CopyReport:
    name: str
    found_before: int | None
    remaining: int | None
    verdict: Verdict
    reason: str | None


@dataclass(frozen=True)
class StoreReport:
    name: str
    kind: str
    instance: str
    verdict: Verdict
    copies: tuple[CopyReport, ...]
    version: str | None = None
    read_at: str | None = None
    """Earlier than the receipt if another process read this instance. None if nobody has."""
    settle_after: int | None = None
    backups_expire_by: str | None = None

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> "StoreReport":
        copies = tuple(
            CopyReport(**{**copy, "verdict": Verdict(copy["verdict"])}) for copy in fields["copies"]
        )
        return cls(**{**fields, "verdict": Verdict(fields["verdict"]), "copies": copies})


@dataclass(frozen=True)
class DerivedMemory:
    reference: str | None
    """Keyed. None if the store did not say what the write made."""
    state: str
    """`erased`, `still_present`, `unknown`, `held`, `no_id` or `not_read`."""
    receipt: str | None
    """The id of the receipt behind that state."""


@dataclass(frozen=True)
class Derived:
    """What was declared as derived from the subject's memories, under other subjects."""

    requested: bool
    """Whether the erasure was to take these too. Only then do they count towards its verdict."""
    count: int
    remaining: int
    """Those that no receipt has verified gone."""
    subjects: int
    memories: tuple[DerivedMemory, ...]
    """The worst first, and at most 1,000."""

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> "Derived":
        return cls(**{**fields, "memories": tuple(DerivedMemory(**each) for each in fields["memories"])})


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
class Openings:
    salt: str | None = None
    subject_id: str | None = None
    requested_by: str | None = None
    reference: str | None = None


def committed(salt: str, name: str, text: str) -> str:
    return commitment(from_base64(salt), f"{name}\0{text}".encode(errors="surrogatepass"))


class Receipt:
    """What was found after a delete, signed. It never changes: a later check issues one that `follows` it."""

    def __init__(self, proof: Proof, openings: Openings, rotations: Sequence[Proof] = ()) -> None:
        self._signed = signed = proof.entry()
        self._rotations = [str(rotation) for rotation in rotations]
        self.kind = Kind(signed["kind"])
        self.follows: str | None = signed["follows"]
        self.verdict = Verdict(signed["verdict"])
        self.complete: bool = self.verdict is Verdict.VERIFIED and signed["of"] == Kind.ERASURE
        self.data_found: bool = signed["data_found"]
        self.downstream_verified = {Verdict.VERIFIED: True, Verdict.STILL_PRESENT: False}.get(self.verdict)
        self.downstream_error: str | None = signed["downstream"]["error"]
        self.stores = tuple(StoreReport.parse(report) for report in signed["stores"])
        self.not_covered: tuple[str, ...] = tuple(signed["not_covered"])
        self.derived = Derived.parse(signed["derived"]) if signed.get("derived") else None
        self.request: Mapping[str, str | None] | None = None
        """The request that it answers: its `reference`, `regulation`, `received` and `due`."""
        if request := signed.get("request"):
            facts = {name: request[name] for name in ("regulation", "received", "due")}
            self.request = {"reference": openings.reference, **facts}
        self.certificate = Certificate(
            signed["id"],
            openings.subject_id,
            openings.requested_by,
            openings.salt,
            signed["issued_at"],
            signed["manifest_hash"],
            str(proof),
        )

    def to_dict(self) -> dict[str, Any]:
        document: dict[str, Any] = json.loads(self.to_json())
        return document

    def to_json(self) -> str:
        signed = self._signed
        document = {
            "version": signed["version"],
            "kind": self.kind,
            "follows": self.follows,
            "verdict": self.verdict,
            "complete": self.complete,
            "data_found": self.data_found,
            "downstream": {**signed["downstream"], "verified": self.downstream_verified},
            "stores": signed["stores"],
            "not_covered": self.not_covered,
            **({"derived": signed["derived"]} if self.derived else {}),
            **({"request": self.request} if self.request else {}),
            "certificate": asdict(self.certificate),
            **({"key_rotations": self._rotations} if self._rotations else {}),
        }
        return json.dumps(document, indent=2)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Receipt) and other.certificate == self.certificate

    def __hash__(self) -> int:
        return hash(self.certificate)

    def __repr__(self) -> str:
        """Without the subject's id, since this ends up in logs."""
        found = "" if self.data_found else ", no data found"
        if self.derived and self.derived.remaining:
            found += f", {self.derived.remaining} derived not erased"
        return f"<Receipt {self.certificate.certificate_id}: {self.kind}, {self.verdict}{found}>"
