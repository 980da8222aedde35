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
from ..receipts.certificate import certificate_page
from ..receipts.filing import receipt_by_id
from ..receipts.printing import Issuer
from .certificates import setting_of
from .model import Request, RequestStatus

SUMMARY = "summary.csv"
APART = "unconfirmed/"

_COLUMNS = ("reference", "kind", "regulation", "received", "due", "overdue", "status", "closed")
_FORMULA = re.compile(r"""(^|[,;\t\r\n])(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])""")
"""After a separator too: in some languages a spreadsheet splits the line there, whatever the quotes."""


@dataclass(frozen=True)
class Papers:
    """A request's latest receipt, as files."""

    stem: str
    stands: bool
    """It is verified, its request is done, and the data has not come back."""
    names_person: bool
    texts: Mapping[str, str]
    """By suffix."""
    note: str

    @classmethod
    def of(cls, ledger: Ledger, request: Request, issuer: Issuer | None) -> "Papers | None":
        if not request.receipts:
            return None
        receipt = receipt_by_id(ledger, request.receipts[-1])
        setting = setting_of(ledger, receipt)
        return cls(
            file_stem(request.reference),
            receipt.complete and request.status is RequestStatus.DONE and not setting.came_back,
            receipt.certificate.subject_id is not None,
            {".json": receipt.to_json(), ".html": certificate_page(ledger, receipt, setting, issuer)},
            ". ".join(filter(None, (_later_look(setting.later), receipt.warning)))
            if receipt.complete
            else "",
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
        cells = [*(fields[name] or "" for name in _COLUMNS), " ".join(request.subject_ids), file, note]
        self._writer.writerow([*(_FORMULA.sub(r"\1'", str(cell)) for cell in cells), request.key])

    def text(self) -> str:
        return f"\ufeff{self._sheet.getvalue()}"


def _later_look(later: ReceiptEntry | None) -> str:
    if later and later.verified:
        return f"data came back, and is gone again: receipt {later.id}"
    return f"a later look says {later.verdict}: receipt {later.id}" if later else ""


def file_stem(reference: str) -> str:
    """Return a file name that is readable, safe on any file system, and unique to the reference."""
    words = "-".join(re.findall(r"[A-Za-z0-9]+", reference))[:48] or "request"
    return f"{words}_{hashlib.sha256(reference.encode()).hexdigest()[:20]}"
