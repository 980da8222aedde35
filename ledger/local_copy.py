"""A small value from the ledger, kept on this host so that it can be read while the ledger is down.

The value is encrypted. The file also has the lookup key, wrapped as the ledger wraps it, so it opens only
with the ledger's root key. Its time of modification says when the ledger last confirmed the value.
"""

import fcntl
import os
import time
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from .errors import LedgerUnavailableError
from .files import replace_file
from .keys.crypto import WRAPPED_SIZE, LookupKey, seal, unseal
from .keys.key_set import KeySet
from .keys.keyring import KeyKind, Keyring, supplied_keyrings
from .location import PostgresUrl
from .options import LedgerOptions
from .transaction import View

_DIGEST_SIZE = 32
_PLACE = ("tenant=", "host=", "hostaddr=", "port=", "dbname=", "service=")
"""The parameters of a URL that say which ledger it is."""


class Kept(NamedTuple):
    value: bytes
    lookup: LookupKey


def wrapped_lookup_key(view: View) -> bytes:
    return bytes(view.sql.execute("SELECT lookup_key FROM ledger").fetchone()[0])


def path_on_host(location: Path | PostgresUrl, name: str) -> Path:
    """Return where this host keeps something about a ledger that must be at hand while that is down."""
    if isinstance(location, Path):
        return location / name
    server = location.shown.removeprefix("postgresql://").partition("?")
    where = [each for each in server[2].split("&") if each.startswith(_PLACE)]
    ledger = sha256(repr((server[0], sorted(where))).encode()).hexdigest()[:16]
    return LedgerOptions.from_environment().state_folder / f"{ledger}.{name}"


class LocalCopy:
    def __init__(self, location: Path | PostgresUrl, name: str) -> None:
        self._location, self._name, self._options = location, name, LedgerOptions.from_environment()
        self.path = path_on_host(location, f"{name}.copy")

    def confirmed_at(self) -> float | None:
        """Return when the ledger last confirmed the value, or None if there is no copy."""
        try:
            return self.path.stat().st_mtime
        except OSError:
            return None

    def save(self, value: bytes, at: float, lookup: LookupKey, wrapped: bytes) -> None:
        """Keep the value as of the time `at`, unless another process has kept a later one."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        head = wrapped + lookup.digest("local copy's value", value.hex())
        lock = os.open(self.path.parent, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if (theirs := self.confirmed_at()) and at < theirs <= time.time():
                return
            if not (theirs and self._opens_to(head, lookup)):
                replace_file(self.path, head + seal(self._key(lookup), value, self._name))
            os.utime(self.path, (at, at))
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # Closing is not enough if another thread has forked.
            os.close(lock)

    def load(self) -> Kept:
        try:
            stored = self.path.read_bytes()
            wrapped = stored[:WRAPPED_SIZE]
            lookup = LookupKey(self._key_set().root_of(wrapped).unwrap(wrapped, "lookup"))
            return Kept(self._open(stored, lookup), lookup)
        except (OSError, LedgerUnavailableError):
            raise LedgerUnavailableError(
                f"the ledger at {self._location} does not answer, and {self.path} is damaged, or does not "
                "open with this host's root key"
            ) from None

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)

    def _opens_to(self, head: bytes, lookup: LookupKey) -> bool:
        try:
            return (stored := self.path.read_bytes()).startswith(head) and bool(self._open(stored, lookup))
        except LedgerUnavailableError:
            return False

    def _open(self, stored: bytes, lookup: LookupKey) -> bytes:
        return unseal(self._key(lookup), stored[WRAPPED_SIZE + _DIGEST_SIZE :], self._name)

    def _key(self, lookup: LookupKey) -> bytes:
        return lookup.digest("local copy", self._name)

    def _key_set(self) -> KeySet:
        if isinstance(place := self._location, PostgresUrl):
            from .backends.postgres.opening import key_set_for

            return key_set_for(place, self._options.keys)
        supplied = supplied_keyrings(self._options.keys)
        return KeySet({k: supplied.get(k) or Keyring(k, place / k.file, supplied=False) for k in KeyKind})
