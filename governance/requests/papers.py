"""The files that answer requests, and the summary sheet: the same in the output folder and in an archive.

A receipt that proves nothing, or no longer does, is kept apart, lest it be sent out as a certificate.
"""

import csv
import hashlib
import io
import re
from collections.abc import Mapping
from dataclasses import dataclass

from ...ledger import Ledger
from ..log.entries import ReceiptEntry
from ..log.reports import Verdict
from ..receipts.certificate import certificate_page
from ..receipts.filing import receipt_by_id
from ..receipts.printing import Issuer
from ..receipts.receipt import Receipt
from .certificates import setting_of
from .model import Request, RequestKind, RequestStatus

SUMMARY = "summary.csv"
APART = "unconfirmed/"

_IN_PARTS = (RequestKind.CORRECTION, RequestKind.MEMORIES)
_COLUMNS = ("reference", "kind", "regulation", "received", "due", "overdue", "status", "closed")
_FORMULA = re.compile(r"""(^|[,;\t\r\n])(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])""")
"""After a separator too: in some languages a spreadsheet splits the line there, whatever the quotes."""


@dataclass(frozen=True)
class Papers:
    """One of a request's receipts, as files."""

    stem: str
    stands: bool
    """It is verified, its request is done, and the data has not come back."""
    names_person: bool
    texts: Mapping[str, str]
    """By suffix."""
    note: str

    @classmethod
    def all_of(cls, ledger: Ledger, request: Request, issuer: Issuer | None) -> list["Papers"]:
        """Return the papers of each verified part of an answer, and last those of the latest receipt."""
        if not request.receipts:
            return []
        stem, in_parts = file_stem(request.reference), request.kind in _IN_PARTS
        parts = [receipt_by_id(ledger, each) for each in request.receipts[:-1] if in_parts]
        verified = (each for each in parts if each.verdict is Verdict.VERIFIED)
        named = [(f"{stem}_{each.certificate.certificate_id[:8]}", each) for each in verified]
        named.append((stem, receipt_by_id(ledger, request.receipts[-1])))
        return [cls._of(ledger, request, issuer, *each) for each in named]

    @classmethod
    def _of(
        cls, ledger: Ledger, request: Request, issuer: Issuer | None, stem: str, receipt: Receipt
    ) -> "Papers":
        setting, is_verified = setting_of(ledger, receipt), receipt.verdict is Verdict.VERIFIED
        return cls(
            stem,
            is_verified and request.status is RequestStatus.DONE and not setting.came_back,
            receipt.certificate.subject_id is not None,
            {".json": receipt.to_json(), ".html": certificate_page(ledger, receipt, setting, issuer)},
            ". ".join(filter(None, (_later_look(setting.later), receipt.warning))) if is_verified else "",
        )

    @property
    def name(self) -> str:
        """The files' path, without a suffix."""
        return self.stem if self.stands else f"{APART}{self.stem}"


class Summary:
    def __init__(self) -> None:
        self._sheet = io.StringIO()
        self._writer = csv.writer(self._sheet)
        self._writer.writerow([*_COLUMNS, "subject_ids", "file", "note", "key"])

    def add(self, request: Request, file: str, note: str) -> None:
        fields = request.to_dict()
        cells = [*(fields[name] or "" for name in _COLUMNS), " ".join(request.subjects), file, note]
        self._writer.writerow([*(_FORMULA.sub(r"\1'", str(cell)) for cell in cells), request.key])

    def text(self) -> str:
        return f"\ufeff{self._sheet.getvalue()}"


def without_papers(request: Request) -> str:
    """Return the summary's note for a request that has no receipt."""
    is_placed = request.kind is RequestKind.RESTRICTION and request.status is RequestStatus.DONE
    return "the restriction was placed: the person's timeline has its entry" if is_placed else ""


def _later_look(later: ReceiptEntry | None) -> str:
    if later and later.verified:
        return f"data came back, and is gone again: receipt {later.id}"
    return f"a later look says {later.verdict}: receipt {later.id}" if later else ""


def file_stem(reference: str) -> str:
    """Return a file name that is readable, safe on any file system, and unique to the reference."""
    words = "-".join(re.findall(r"[A-Za-z0-9]+", reference))[:48] or "request"
    return f"{words}_{hashlib.sha256(reference.encode()).hexdigest()[:20]}"
