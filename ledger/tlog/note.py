"""C2SP signed notes with Ed25519 (c2sp.org/signed-note). Text in, text out: no I/O.

A signature from an unknown key is ignored. One from a trusted key must verify, and at least one
trusted key must have signed.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from ..errors import NotGenuineError

_ED25519 = b"\x01"
_MAX_SIGNATURES = 100
_FORBIDDEN = re.compile("[\x00-\x09\x0b-\x1f\ud800-\udfff]")
_SIGNATURE_LINE = re.compile(r"— ([^\s+]+) (\S+)")
_VKEY = re.compile(r"([^\s+\ud800-\udfff]+)\+([0-9a-f]{8})\+(\S{44})")


def to_base64(data: bytes) -> str:
    return b64encode(data).decode()


def from_base64(text: str) -> bytes:
    """Decode base64, accepting only the canonical form, so that no edit of a signed text goes unnoticed."""
    try:
        data = b64decode(text, validate=True)
    except ValueError:
        raise NotGenuineError("a base64 field is malformed") from None
    if to_base64(data) != text:
        raise NotGenuineError("a base64 field is malformed")
    return data


@dataclass(frozen=True)
class VerifierKey:
    name: str
    public: bytes

    @classmethod
    def parse(cls, vkey: str) -> "VerifierKey":
        if match := _VKEY.fullmatch(vkey.removeprefix("\ufeff").strip()):
            material = from_base64(match[3])
            key = cls(match[1], material[1:])
            if material[:1] == _ED25519 and len(key.public) == 32 and key.id.hex() == match[2]:
                return key
        raise NotGenuineError("this is not a verifier key: expected NAME+ID+KEY, as `quietus key` prints it")

    @cached_property
    def id(self) -> bytes:
        return sha256(self.name.encode() + b"\n" + _ED25519 + self.public).digest()[:4]

    def __str__(self) -> str:
        return f"{self.name}+{self.id.hex()}+{to_base64(_ED25519 + self.public)}"


class Signer:
    def __init__(self, name: str, seed: bytes) -> None:
        self._private = Ed25519PrivateKey.from_private_bytes(seed)
        self.key = VerifierKey(name, self._private.public_key().public_bytes_raw())

    def sign(self, text: str) -> str:
        return f"{text}\n{self._line(text)}"

    def countersign(self, note: str) -> str:
        return note + self._line(note.rpartition("\n\n")[0] + "\n")

    def _line(self, text: str) -> str:
        return f"— {self.key.name} {to_base64(self.key.id + self._private.sign(text.encode()))}\n"


def open_note(note: str, trusted: Sequence[VerifierKey]) -> tuple[str, list[VerifierKey]]:
    """Verify a note, and return its text and the trusted keys that signed it."""
    text, blank, block = note.rpartition("\n\n")
    lines = block.split("\n")
    if not blank or lines.pop() or not 0 < len(lines) <= _MAX_SIGNATURES or _FORBIDDEN.search(note):
        raise NotGenuineError("the signed note is malformed or cut short")
    text += "\n"
    signers = []
    for line in lines:
        match = _SIGNATURE_LINE.fullmatch(line)
        if not match or len(signature := from_base64(match[2])) < 5:
            raise NotGenuineError("a signature line is malformed")
        for key in trusted:
            if (key.name, key.id) == (match[1], signature[:4]):
                try:
                    Ed25519PublicKey.from_public_bytes(key.public).verify(signature[4:], text.encode())
                except InvalidSignature:
                    raise NotGenuineError("the signature does not match the signed text") from None
                signers.append(key)
    if not signers:
        raise NotGenuineError("it is not signed by the given key: it comes from another ledger")
    return text, signers
