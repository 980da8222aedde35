"""The keys that this process holds, and which of them the log says are in use.

A key that the log names and the keyring lacks is looked for once more, since another process may
have just added it.
"""

import os
from collections.abc import Mapping
from contextlib import suppress

from ..errors import LedgerUnavailableError, NotGenuineError
from ..tlog.checkpoint import Checkpoint
from ..tlog.note import Signer, VerifierKey
from ..tlog.tree import EMPTY_ROOT
from .crypto import KEY_SIZE, ROOT_ID_SIZE, RootKey
from .keyring import KeyKind, Keyring, require_one_origin


class KeySet:
    def __init__(self, rings: Mapping[KeyKind, Keyring]) -> None:
        require_one_origin(rings)
        self.rings = rings
        self._load()

    @property
    def public(self) -> list[VerifierKey]:
        return [signer.key for signer in self.signers]

    def initial_state(self) -> tuple[str, bytes]:
        """Return what a new ledger starts with: the checkpoint of its empty log, and a wrapped lookup key."""
        signer, root = self.signers[0], next(iter(self.roots.values()))
        return Checkpoint(signer.key.name, 0, EMPTY_ROOT).sign(signer), root.wrap(
            os.urandom(KEY_SIZE), "lookup"
        )

    def signer(self, named: str | None, head: str) -> Signer:
        """Return the signer that the last rotation named.

        Before any rotation, return the signer of `head`.
        """
        if named is None:
            for signer in self.signers[1:]:
                with suppress(NotGenuineError):
                    Checkpoint.open(head, [signer.key])
                    return signer
            return self.signers[0]
        if named not in map(str, self.public):
            self.reload()
        for signer in self.signers:
            if str(signer.key) == named:
                return signer
        raise self._missing_key(KeyKind.SIGNING)

    def root_of(self, wrapped: bytes) -> RootKey:
        if (name := wrapped[:ROOT_ID_SIZE]) not in self.roots:
            self.reload()
        if root := self.roots.get(name):
            return root
        raise self._missing_key(KeyKind.ROOT)

    def reload(self) -> None:
        for ring in self.rings.values():
            with suppress(OSError):
                ring.reload()
        self._load()

    def _load(self) -> None:
        signing = self.rings[KeyKind.SIGNING]
        self.signers = [Signer(signing.origin, seed) for seed in signing.secrets]
        self.roots = {root.id: root for root in map(RootKey, self.rings[KeyKind.ROOT].secrets)}

    def _missing_key(self, kind: KeyKind) -> LedgerUnavailableError:
        return LedgerUnavailableError(
            f"{self.rings[kind].label} lacks the {kind} key that is needed: it is another ledger's, "
            "or that key was added or retired since"
        )
