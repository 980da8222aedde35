"""A receipt for several ids: which of them had data, and how a copy is shown to be about each.

The entry commits to each id twice. One commitment is under the receipt's salt, which a copy that names the
person carries. The other is under the receipt's *id key*, which opens nothing else. A copy that is fetched by
an alias after the watch has ended carries only that key, so its holder can test an id, and can neither read
the other ids nor guess who asked. The log holds neither the salt nor the key.

The document has no field for the key. It travels as one more signature line of the proof's checkpoint, which
every verifier of signed notes ignores.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ...ledger.keys.crypto import commitment
from ...ledger.tlog.note import from_base64, to_base64
from ...ledger.tlog.proof import Proof
from ..log.entries import SignedId

_KEY_LINE = "— quietus-id-key "
_NO_KEY_ID = bytes(4)


@dataclass(frozen=True)
class IdReport:
    id: str | None = field(repr=False)
    """None if this copy does not name the id."""
    data_found: bool


def salted_hash(salt: str, name: str, text: str) -> str:
    return commitment(from_base64(salt), f"{name}\0{text}".encode(errors="surrogatepass"))


def signed_id(subject: str, data_found: bool, salt: str, id_key: str) -> SignedId:
    return SignedId(salted_hash(salt, "id", subject), salted_hash(id_key, "id", subject), data_found)


def opens(signed: SignedId, subject: str, salt: str | None, id_key: str | None) -> bool:
    """Whether the salt or the id key shows that the signed id is this subject's."""
    pairs = (salt, signed.salted), (id_key, signed.keyed)
    return any(secret and salted_hash(secret, "id", subject) == expected for secret, expected in pairs)


def with_id_key(proof: Proof, id_key: str) -> Proof:
    line = f"{_KEY_LINE}{to_base64(_NO_KEY_ID + from_base64(id_key))}\n"
    return replace(proof, checkpoint=proof.checkpoint + line)


def id_key_in(proof: Proof) -> str | None:
    _, found, text = proof.checkpoint.rpartition(f"\n{_KEY_LINE}")
    return to_base64(from_base64(text.partition("\n")[0])[len(_NO_KEY_ID) :]) if found else None


def unseen_ids_warning(ids: Sequence[IdReport]) -> str | None:
    """Return a warning if only some of the ids had data. An id that is not named goes by its position."""
    unseen = [
        f"id {number} of {len(ids)}" if each.id is None else f'"{each.id}"'
        for number, each in enumerate(ids, 1)
        if not each.data_found
    ]
    if not 0 < len(unseen) < len(ids):
        return None
    return (
        f"No data was found under {', '.join(unseen)}. Check the spelling: "
        "data under an id that is spelt otherwise is left as it is."
    )
