"""The folder that a run fills: certificates, access exports and a summary sheet.

All but the exports is derived from the register, so a run mends whatever an earlier one left undone.
A receipt that proves nothing is kept apart, lest it be sent out as a certificate.
"""

import csv
import fcntl
import hashlib
import io
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ..log.reports import Kind
from ..receipts.certificate import certificate_page
from ..receipts.filing import receipt_by_id, receipts_of
from ..stores.person import Person
from ..stores.store_set import StoreSet
from .desk import Desk
from .model import Request, RequestKind, RequestStatus
from .processing import Answer

_COLUMNS = ("reference", "kind", "regulation", "received", "due", "overdue", "status", "closed")
_FORMULA = re.compile(r"""(^|[,;\t\r\n])(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])""")
"""After a separator too: in some languages a spreadsheet splits the line there, whatever the quotes."""


class Folder:
    def __init__(self, stores: StoreSet, path: Path) -> None:
        self._stores, self._ledger, self._path = stores, stores.ledger, path
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _locked(path):  # A folder that cannot be written is found out before anything is erased.
            (path / ".partial").touch(0o600)
            (path / ".partial").unlink()

    def deliver(self, answer: Answer) -> None:
        assert answer.export
        with _locked(self._path):
            self._write(_export_name(answer.request), answer.export.to_json())

    def make_whole(self, problems: Mapping[str, str], progress: Callable[[int, int], None]) -> None:
        """Write every certificate and the summary. `problems` are by reference."""
        sheet = io.StringIO()
        writer = csv.writer(sheet)
        writer.writerow([*_COLUMNS, "subject_ids", "file", "note"])
        with _locked(self._path):
            requests = Desk(self._stores).list()
            for done, request in enumerate(requests):
                progress(done, len(requests))
                file, note = self._file(request)
                fields = request.to_dict()
                cells = [*(fields[name] or "" for name in _COLUMNS), " ".join(request.subject_ids), file]
                cells.append(note or problems.get(request.reference, ""))
                writer.writerow(_FORMULA.sub(r"\1'", str(cell)) for cell in cells)
            self._write("summary.csv", f"\ufeff{sheet.getvalue()}")

    def _file(self, request: Request) -> tuple[str, str]:
        """Write the request's certificate. Return its file's name, and a note for the summary."""
        if request.kind is RequestKind.ACCESS and request.status is RequestStatus.DONE:
            if (self._path / (name := _export_name(request))).exists():
                return name, ""
            return "", "its export is not in this folder: `quietus export ID` makes a new one"
        if not request.receipts:
            return "", ""
        receipt, stem = receipt_by_id(self._ledger, request.receipts[-1]), _stem(request.reference)
        name = stem if receipt.complete else f"unconfirmed/{stem}"
        page = certificate_page(self._ledger, receipt)
        for suffix, text in {".json": receipt.to_json(), ".html": page}.items():
            # Once the subject's keys are gone, a copy that still names them cannot be made again.
            if receipt.certificate.subject_id or not (self._path / f"{name}{suffix}").exists():
                self._write(f"{name}{suffix}", text)
            if receipt.complete:
                (self._path / "unconfirmed" / f"{stem}{suffix}").unlink(missing_ok=True)
        notes = (self._later_doubt(request), receipt.warning) if receipt.complete else ()
        return f"{name}.json", ". ".join(filter(None, notes))

    def _later_doubt(self, request: Request) -> str:
        if not (subject := request.subject_id):
            return ""
        receipts = receipts_of(
            self._ledger, subject, Person.named(self._ledger, self._stores, [subject]).refs
        )
        looks = [each for each in receipts if each.kind in (Kind.ERASURE, Kind.RECHECK)]
        if not looks or looks[-1].complete:
            return ""
        return f"a later look says {looks[-1].verdict}: receipt {looks[-1].certificate.certificate_id}"

    def _write(self, name: str, text: str) -> None:
        path, partial = self._path / name, self._path / ".partial"
        data = text.encode(errors="backslashreplace")
        if path.is_file() and path.read_bytes() == data:
            return
        path.parent.mkdir(mode=0o700, exist_ok=True)
        partial.unlink(missing_ok=True)
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keep other threads and processes out of the folder. The kernel frees the lock of a killed one."""
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        fcntl.flock(lock, fcntl.LOCK_UN)  # Closing is not enough if another thread has forked.
        os.close(lock)


def _stem(reference: str) -> str:
    """Return a file name that is readable, safe on any file system, and unique to the reference."""
    words = "-".join(re.findall(r"[A-Za-z0-9]+", reference))[:48] or "request"
    return f"{words}_{hashlib.sha256(reference.encode()).hexdigest()[:20]}"


def _export_name(request: Request) -> str:
    return f"exports/{_stem(request.reference)}.json"
