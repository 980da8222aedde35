"""Files on this host that stand for sessions whose reads the ledger does not know of yet.

A process keeps one, locked, from its first read until its session is in the log, and during an outage. If it
dies meanwhile, the next process on the host finds the file unlocked, and records the gap. A file holds a
store's name and a time.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import orjson

from ...ledger.local_copy import path_on_host
from ...ledger.location import PostgresUrl
from ..errors import InvalidInputError
from ..validation import log_time, require_name


@dataclass
class Marker:
    session: str
    store: str
    since: str
    logs: bool
    _path: Path
    _file: int

    @classmethod
    def make(
        cls, location: Path | PostgresUrl, session: str, store: str, since: str, logs: bool
    ) -> Self | None:
        """Return the marker, or None if this host's disk will not take it."""
        folder = path_on_host(location, "readers")
        with suppress(OSError):
            folder.mkdir(mode=0o700, exist_ok=True, parents=not isinstance(location, Path))
            # Locked before it gets its name, or another process could take it for abandoned.
            hidden = folder / f".{session}"
            file = os.open(hidden, os.O_CREAT | os.O_TRUNC | os.O_RDWR, 0o600)
            try:
                fcntl.flock(file, fcntl.LOCK_EX)
                os.write(file, orjson.dumps([store, since, logs]))
                return cls(session, store, since, logs, hidden.rename(folder / session), file)
            except OSError:
                os.close(file)
        return None

    def remove(self) -> None:
        with suppress(OSError):
            self._path.unlink()
        self.let_go()

    def let_go(self) -> None:
        """Close the file and leave it. A forked child does so, or it would keep its parent looking alive."""
        file, self._file = self._file, -1
        if file >= 0:
            os.close(file)


def abandoned_markers(location: Path | PostgresUrl) -> Iterator[Marker]:
    for path in path_on_host(location, "readers").glob("[!.]*"):
        try:
            with path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                marker = _parsed(path, file.read())
        except OSError:  # Its process is alive, or has just removed it.
            continue
        if marker and path.exists():
            yield marker


def _parsed(path: Path, content: bytes) -> Marker | None:
    """Return None for a file that is not ours: nothing in it may enter the log."""
    with suppress(ValueError, TypeError, InvalidInputError):
        store, since, logs = orjson.loads(content)
        return Marker(
            bytes.fromhex(path.name).hex(), require_name("", store), log_time("", since), bool(logs), path, -1
        )
    return None
