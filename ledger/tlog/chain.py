"""How one signing key vouches for the next. Text in, keys out: no I/O.

A rotation is an entry that names the old key and the new, under a checkpoint that both have signed.
So whoever trusts any key of a log can tell all the others.
"""

from collections.abc import Sequence

from ..errors import NotGenuineError
from .note import VerifierKey
from .proof import Proof


def key_chain(rotations: Sequence[Proof], trusted: Sequence[VerifierKey]) -> list[VerifierKey]:
    """Return a log's signing keys, oldest first, from its rotations. A log with no rotation gives none."""
    keys: list[VerifierKey] = []
    for proof in rotations:
        old, new = _keys_named(proof)
        if keys and keys[-1] != old:
            raise NotGenuineError("the rotations of the signing key do not follow one another")
        proof.verify([old])
        proof.verify([new])
        keys[-1:] = old, new
    if keys and not any(key in keys for key in trusted):
        raise NotGenuineError("it is not signed by the given key: it comes from another ledger")
    return keys


def latest_keys(rotations: Sequence[Proof], trusted: Sequence[VerifierKey]) -> Sequence[VerifierKey]:
    """Return the keys that may sign the checkpoints after these rotations."""
    return key_chain(rotations, trusted)[-1:] or trusted


def _keys_named(proof: Proof) -> tuple[VerifierKey, VerifierKey]:
    match proof.entry().fields:
        case {"type": "key_rotation", "previous": str(old), "key": str(new)}:
            return VerifierKey.parse(old), VerifierKey.parse(new)
    raise NotGenuineError(f"entry {proof.index} is no rotation of the signing key")
