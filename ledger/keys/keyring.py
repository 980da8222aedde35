"""Where the signing key and the root key come from: a file of the ledger's own, or the environment.

A keyring has one key a line. It holds more than one during a rotation, and the log says which is in
use, so hosts can be given the next key before any of them needs it. Quietus never writes to a
keyring that is supplied, since other hosts would not see the change.
"""

import os
import secrets
from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path

from ..errors import LedgerUnavailableError, NotGenuineError
from ..files import replace_file, sync_folder
from ..tlog.note import Signer, from_base64, to_base64
from .crypto import KEY_SIZE

_MAX_BYTES = 20_000


class KeyKind(StrEnum):
    SIGNING = "signing"
    ROOT = "root"

    @property
    def file(self) -> str:
        return f"{self}.key"

    @property
    def variable(self) -> str:
        return f"QUIETUS_{self.upper()}_KEY"


KEY_VARIABLES = [kind.variable + suffix for kind in KeyKind for suffix in ("", "_FILE")]


class Keyring:
    def __init__(self, kind: KeyKind, source: Path | bytes, *, supplied: bool) -> None:
        self.kind, self.supplied, self._source = kind, supplied, source
        self.label = str(source) if isinstance(source, Path) else kind.variable
        self.reload()

    @classmethod
    def make(cls, kind: KeyKind, folder: Path, origin: str) -> "Keyring":
        replace_file(folder / kind.file, _lines(kind, origin, [os.urandom(KEY_SIZE)]))
        return cls(kind, folder / kind.file, supplied=False)

    def reload(self) -> None:
        if isinstance(data := self._source, Path):
            with data.open("rb") as file:
                data = file.read(_MAX_BYTES + 1)
        try:
            keys = [line.split() for line in data.decode("utf-8-sig").splitlines() if line.strip()]
            [(key_format, origin)] = {(key_format, origin) for key_format, origin, _ in keys}
            found = [from_base64(encoded) for _, _, encoded in keys]
            if key_format == _format(self.kind) and {len(secret) for secret in found} == {KEY_SIZE}:
                self.origin, self.secrets = origin, found
                return
        except (ValueError, NotGenuineError):
            pass
        raise LedgerUnavailableError(
            f"{self.label} is damaged, is not one ledger's {self.kind.file}, or is from a newer Quietus"
        )

    def add(self) -> bytes:
        self.reload()
        self.save([*self.secrets, secret := os.urandom(KEY_SIZE)])
        return secret

    def save(self, kept: Sequence[bytes]) -> None:
        assert isinstance(self._source, Path)
        replace_file(self._source, _lines(self.kind, self.origin, kept))
        self.reload()


def supplied_keyrings(variables: Mapping[str, str]) -> dict[KeyKind, Keyring]:
    """Return the keyrings that the `KEY_VARIABLES` among these variables supply.

    An empty variable is an error, since a key that was made in its place would stay in the ledger's
    folder.
    """
    rings = {}
    for kind in KeyKind:
        line, path = variables.get(kind.variable), variables.get(f"{kind.variable}_FILE")
        if line is not None and path is not None:
            raise LedgerUnavailableError(f"set only one of {kind.variable} and {kind.variable}_FILE")
        if line is not None:
            rings[kind] = Keyring(kind, os.fsencode(line), supplied=True)
        elif path is not None:
            try:
                rings[kind] = Keyring(kind, Path(path).absolute(), supplied=True)
            except OSError as error:  # Not its path, which may be a misplaced key.
                raise LedgerUnavailableError(
                    f"{kind.variable}_FILE cannot be read: {error.strerror}"
                ) from None
    require_one_origin(rings)
    return rings


def require_one_origin(rings: Mapping[KeyKind, Keyring]) -> None:
    if len({ring.origin for ring in rings.values()}) > 1:
        raise LedgerUnavailableError("signing.key and root.key belong to different ledgers")


def complete_keyrings(folder: Path, supplied: Mapping[KeyKind, Keyring]) -> dict[KeyKind, Keyring]:
    """Return both keyrings, making in the folder any that is not supplied."""
    origin = next((ring.origin for ring in supplied.values()), f"quietus/{secrets.token_hex(8)}")
    for kind in KeyKind:
        (folder / kind.file).unlink(missing_ok=True)
    return {kind: supplied.get(kind) or Keyring.make(kind, folder, origin) for kind in KeyKind}


def make_keys(folder: Path) -> str:
    """Write the two keys of a ledger that is yet to be made, and return its verifier key."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if any(os.path.lexists(folder / name) for name in ("ledger.db", *(kind.file for kind in KeyKind))):
        raise FileExistsError(f"{folder} holds keys or a ledger already: name a new folder")
    ring = complete_keyrings(folder, {})[KeyKind.SIGNING]
    sync_folder(folder)
    return str(Signer(ring.origin, ring.secrets[0]).key)


def _format(kind: KeyKind) -> str:
    return f"quietus-{kind}-key-v1"


def _lines(kind: KeyKind, origin: str, keys: Sequence[bytes]) -> bytes:
    return "".join(f"{_format(kind)} {origin} {to_base64(secret)}\n" for secret in keys).encode()
