"""Key slots in a flat file.

A database would leave copies of a destroyed key in free pages and in its journal. A file that is
overwritten in place has neither.
"""

import os
import weakref
from pathlib import Path

from ...errors import LedgerUnavailableError
from ...keys.crypto import WRAPPED_SIZE

HEADER = b"quietus-subject-keys-v1\n".ljust(WRAPPED_SIZE, b"\0")
"""The start of the file, in the place of slot 0."""


class SlotFile:
    def __init__(self, path: Path) -> None:
        self._path = str(path)
        self._writable = os.access(path, os.W_OK)
        self._file = os.open(path, os.O_RDWR if self._writable else os.O_RDONLY)
        self._opened = os.fstat(self._file)
        weakref.finalize(self, os.close, self._file).atexit = False  # Exit handlers may still write.
        if self.get(0) != HEADER:
            raise LedgerUnavailableError(f"{path} is damaged, or was written by a newer Quietus")

    def is_in_place(self) -> bool:
        """Return False once the file is deleted or replaced, when overwriting it destroys nothing."""
        try:
            return os.path.samestat(os.stat(self._path), self._opened)
        except OSError:
            return False

    def get(self, first: int, count: int = 1) -> bytes:
        return os.pread(self._file, count * WRAPPED_SIZE, first * WRAPPED_SIZE)

    def put(self, first: int, data: bytes) -> None:
        if not self._writable:  # The file may have become writable since it was opened.
            with open(self._path, "r+b") as file:
                os.dup2(file.fileno(), self._file, inheritable=False)
            self._writable, self._opened = True, os.fstat(self._file)
        offset, size = first * WRAPPED_SIZE, os.fstat(self._file).st_size
        try:
            while data:
                written = os.pwrite(self._file, data, offset)
                data, offset = data[written:], offset + written
            os.fsync(self._file)
        except OSError:
            os.ftruncate(self._file, size)  # New keys that may not be durable must not be claimed.
            raise
