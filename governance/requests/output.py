"""The folder that a run fills: certificates, access exports and a summary sheet.

All but the exports is derived from the register, so a run mends whatever an earlier one left undone.
"""

import fcntl
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ..receipts.printing import Issuer
from ..stores.store_set import StoreSet
from .desk import Desk
from .model import Request, RequestKind, RequestStatus
from .papers import APART, SUMMARY, Papers, Summary, file_stem, without_papers
from .processing import Answer


class Folder:
    def __init__(self, stores: StoreSet, path: Path, issuer: Issuer | None = None) -> None:
        self._stores, self._path, self._issuer = stores, path, issuer
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _locked(path):  # A folder that cannot be written is found out before anything is erased.
            (path / ".partial").touch(0o600)
            (path / ".partial").unlink()

    def deliver(self, answer: Answer) -> None:
        assert answer.export
        request = answer.request
        page = answer.export.to_html(issuer=self._issuer, name=request.name, reference=request.reference)
        with _locked(self._path):
            self._write(f"{_export_name(request)}.json", answer.export.to_json())
            self._write(f"{_export_name(request)}.html", page)

    def make_whole(self, problems: Mapping[str, str], progress: Callable[[int, int], None]) -> None:
        """Write every certificate and the summary. `problems` are by reference."""
        summary = Summary()
        with _locked(self._path):
            requests = Desk(self._stores).list()
            for done, request in enumerate(requests):
                progress(done, len(requests))
                file, note = self._file(request)
                summary.add(request, file, note or problems.get(request.reference, ""))
            self._write(SUMMARY, summary.text())

    def _file(self, request: Request) -> tuple[str, str]:
        """Write the request's certificate. Return its file's name, and a note for the summary."""
        if request.kind.is_delivered and request.status is RequestStatus.DONE:
            if (self._path / (name := f"{_export_name(request)}.json")).exists():
                return name, ""
            command = "export" if request.kind is RequestKind.ACCESS else "reads"
            return "", f"its export is not in this folder: `quietus {command} ID` makes a new one"
        every = Papers.all_of(self._stores.ledger, request, self._issuer)
        for papers in every:
            self._write_papers(papers)
        return (f"{every[-1].name}.json", every[-1].note) if every else ("", without_papers(request))

    def _write_papers(self, papers: Papers) -> None:
        for suffix, text in papers.texts.items():
            path, apart = self._path / f"{papers.stem}{suffix}", self._path / f"{APART}{papers.stem}{suffix}"
            if not papers.stands and path.exists():
                apart.parent.mkdir(mode=0o700, exist_ok=True)
                path.replace(apart)
            # Once the subject's keys are gone, a copy that still names them cannot be made again.
            if papers.names_person or not (path if papers.stands else apart).exists():
                self._write(f"{papers.name}{suffix}", text)
            if papers.stands:
                apart.unlink(missing_ok=True)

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


def _export_name(request: Request) -> str:
    return f"exports/{file_stem(request.reference)}"
