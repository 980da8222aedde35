"""The journal's file: one sealed line for each record, and one more once its transaction has committed.

A record names the one before it. So a line that is missing or altered breaks the chain, and a torn
line, or the record of a transaction that failed, is simply not on it.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import orjson

from ..errors import LedgerUnavailableError, NotGenuineError
from ..files import sync_folder
from ..keys.crypto import seal, unseal
from ..tlog.note import from_base64, to_base64

_FAMILY = "quietus-journal-v"
_FORMAT = f"{_FAMILY}1"
Record = dict[str, Any]


@dataclass
class Contents:
    records: dict[str, Record] = field(default_factory=dict)
    """The readable records by id, oldest first."""
    committed: set[str] = field(default_factory=set)
    unreadable: int = 0

    def after(self, mark: str | None) -> tuple[list[Record], bool]:
        """Return the chain of records after `mark`, and whether that chain is whole."""
        chain, name = [], next(reversed(self.records), None)
        while name != mark and name in self.records:
            chain.append(self.records[name])
            name = chain[-1]["after"]
        lost = self.committed - self.records.keys()
        before = set()
        if lost and mark in self.records:  # Damage from before the mark costs nothing.
            names = list(self.records)
            before = {self.records[each]["after"] for each in names[: names.index(mark) + 1]}
        return chain[::-1], name == mark and lost <= before

    def is_ahead_of(self, mark: str | None) -> bool:
        chain, _ = self.after(mark)
        return len(chain) > 1 or any(each["id"] in self.committed or each["after"] != mark for each in chain)


class JournalFile:
    def __init__(self, file: BinaryIO, key: bytes) -> None:
        self._file, self._key = file, key

    @classmethod
    @contextmanager
    def open(cls, path: Path, key: bytes, *, create: bool = False) -> Iterator["JournalFile"]:
        """Open and lock the file. Only `create` makes it, so an unmounted volume never gets a new journal."""
        try:
            if create:
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            flags = os.O_RDWR | os.O_APPEND | (os.O_CREAT if create else 0)
            with open(os.open(path, flags, 0o600), "r+b") as file:
                if create:
                    sync_folder(path.parent)
                fcntl.flock(file, fcntl.LOCK_EX)
                try:
                    yield cls(file, key)
                finally:
                    fcntl.flock(file, fcntl.LOCK_UN)
        except OSError as error:
            raise LedgerUnavailableError(
                f"the journal at {path} cannot be used: {error.strerror}. Mount it, or give this host's "
                "path to it in QUIETUS_JOURNAL. If it is lost, run `quietus backup --new-journal`"
            ) from error

    def end(self) -> int:
        return self._file.seek(0, os.SEEK_END)

    def read(self, offset: int = 0) -> Contents:
        self._file.seek(offset)
        contents = Contents()
        for line in self._file:
            if not (text := line.decode("utf-8-sig", errors="replace").strip()):
                continue
            version, _, body = text.partition(" ")
            if body and version != _FORMAT and version.startswith(_FAMILY):
                raise LedgerUnavailableError("the journal was written by a newer Quietus: upgrade it")
            try:
                record = orjson.loads(unseal(self._key, from_base64(body), _FORMAT))
            except (NotGenuineError, LedgerUnavailableError):
                contents.unreadable += 1
                continue
            if "committed" in record:
                contents.committed.add(record["committed"])
            else:
                contents.records[record["id"]] = record
        return contents

    def append(self, record: Record) -> None:
        self._file.seek(max(self.end() - 1, 0))
        gap = "" if self._file.read(1) in (b"", b"\n") else "\n"
        sealed = to_base64(seal(self._key, orjson.dumps(record), _FORMAT))
        self._file.write(f"{gap}{_FORMAT} {sealed}\n".encode())
        self._file.flush()
        os.fsync(self._file.fileno())
