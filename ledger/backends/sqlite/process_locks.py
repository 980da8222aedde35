"""Which processes on this ledger are alive.

A write names its process. The process holds a lock on a file of that name for as long as it lives,
and the kernel lets go when it dies, however it dies. Unlike a pid, this survives reuse and works
across containers that share the folder.
"""

import fcntl
import os
import secrets
import threading
import weakref
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

from ...errors import LedgerUnavailableError


class ProcessLocks:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._name: str | None = None
        self._release: weakref.finalize[[int, Path, int], ProcessLocks] | None = None

    def name(self) -> str:
        """Return this process's name. Ask for each write: the name changes if its lock file is lost."""
        with self._lock:
            if self._name is None or not os.access(f"{self._folder}/{self._name}", os.F_OK):
                try:
                    self._name = self._take_lock()
                except OSError as error:
                    raise LedgerUnavailableError(
                        f"the ledger at {self._folder.parent} cannot record: {error}"
                    ) from error
            return self._name

    def is_alive(self, name: str) -> bool:
        try:
            with open(self._folder / name, "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def alive(self) -> list[str]:
        return [path.name for path in self._folder.glob("[!.]*") if self.is_alive(path.name)]

    def has_ended(self, name: str) -> bool:
        return not self.is_alive(name)

    def renew(self) -> None:
        """Do nothing: a lock needs no renewal and no thread, and the kernel releases it at exit."""

    keep_renewing = close = leave = renew

    def kept_alive(self) -> AbstractContextManager[None]:
        return nullcontext()

    def has_lapsed(self) -> bool:
        return False

    def after_fork(self) -> None:
        """Drop the inherited lock, so that a child does not keep its parent looking alive."""
        if self._release:
            self._release()
        self._lock, self._name = threading.Lock(), None

    def _take_lock(self) -> str:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        for path in self._folder.glob("[!.]*"):
            if not self.is_alive(path.name):
                path.unlink(missing_ok=True)
        name = secrets.token_hex(6)
        # Locked before it gets its name, or another process could sweep it away as dead.
        hidden, path = self._folder / f".{name}", self._folder / name
        file = os.open(hidden, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600)
        fcntl.flock(file, fcntl.LOCK_EX)
        hidden.rename(path)
        self._release = weakref.finalize(self, _release, file, path, os.getpid())
        self._release.atexit = False  # Other exit handlers may still write.
        return name


def _release(file: int, path: Path, owner: int) -> None:
    if os.getpid() == owner:
        with suppress(OSError):
            path.unlink()
    os.close(file)
