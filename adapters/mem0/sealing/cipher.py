"""Version 1 of the sealed format: envelopes, word tokens and turned vectors. It is frozen.

The manual's page on formats specifies it. Only an envelope is encryption. Tokens and turned vectors keep
what a search needs, which is enough to confirm a guessed text.
"""

import binascii
import json
import os
import re
from typing import Any, Self

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher as BlockCipher
from cryptography.hazmat.primitives.ciphers import algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from msgspec import to_builtins

from ...sealing import SealKey

VERSION = 1
_ENVELOPE = re.compile(r"quietus([0-9]{1,4}):([0-9a-f]{16}):")
_WORD = re.compile(r"[^\W_]+")
_CONSONANTS = str.maketrans("0123456789abcdef", "bcdfghjkmnpqrtvw")
"""A token is then one word to every backend's index, and no stemmer changes it."""
_KEY_SIZE, _NONCE_SIZE, _TOKEN_SIZE, _ROUNDS = 32, 12, 6, 3


class Unreadable(Exception):
    """A value fails to open. The message says why, and quotes nothing."""


def key_id_in(value: object) -> str | None:
    """Return the id of the key that a stored value is sealed under, or None if it is in the clear."""
    match = _ENVELOPE.match(value) if isinstance(value, str) else None
    return match[2] if match else None


class Cipher:
    def __init__(self, key_id: str, secret: bytes) -> None:
        self.key_id, self._head = key_id, f"quietus{VERSION}:{key_id}:"
        self._envelopes = AESGCM(_subkey(secret, "envelopes"))
        self._words = HMAC(_subkey(secret, "words"), SHA256())
        self._vectors = _subkey(secret, "vectors")
        self._rounds: dict[int, list[tuple[Any, Any]]] = {}

    @classmethod
    def of(cls, key: SealKey) -> Self:
        if key.derived is None:
            key.derived = cls(key.id, key.secret)
        cipher: Self = key.derived
        return cipher

    @classmethod
    def throwaway(cls) -> Self:
        """Return a cipher with which to search for somebody who has no key, without sending their words."""
        return cls("", os.urandom(_KEY_SIZE))

    def seal(self, value: Any, context: str) -> str:
        """Return an envelope. It opens only in the same `context`, so it cannot be moved to another row."""
        nonce = os.urandom(_NONCE_SIZE)
        sealed = self._envelopes.encrypt(
            nonce, json.dumps(value, default=to_builtins).encode(), _bytes(context)
        )
        return self._head + binascii.b2a_base64(nonce + sealed, newline=False).decode()

    def open(self, envelope: str, context: str) -> Any:
        if not envelope.startswith(self._head):
            raise Unreadable("a newer Quietus sealed it. Upgrade Quietus")
        try:
            sealed = binascii.a2b_base64(envelope[len(self._head) :].partition(" ")[0])
            plain = self._envelopes.decrypt(sealed[:_NONCE_SIZE], sealed[_NONCE_SIZE:], _bytes(context))
        except (InvalidTag, ValueError):
            raise Unreadable("it was changed, or moved to another row or user, past Quietus") from None
        return json.loads(plain.decode())

    def tokens(self, text: str) -> str:
        """Return a keyed token for each word, in the same order."""
        digests = []
        for word in _WORD.findall(text.lower()):
            mac = self._words.copy()
            mac.update(_bytes(word))
            digests.append(mac.finalize()[:_TOKEN_SIZE].hex())
        return " ".join(digests).translate(_CONSONANTS)

    def turn(self, vector: Any) -> list[Any]:
        """Apply the key's orthogonal transform, which keeps every distance between one subject's vectors."""
        values = np.asarray(vector, np.float64)
        for order, signs in self._rounds_for(values.shape[-1]):
            values = _hartley(values.take(order, axis=-1) * signs)
        return list(values.tolist())

    def turn_back(self, vector: Any) -> list[Any]:
        values = np.asarray(vector, np.float64)
        for order, signs in reversed(self._rounds_for(values.shape[-1])):
            values = (_hartley(values) * signs).take(np.argsort(order), axis=-1)
        return list(values.tolist())

    def _rounds_for(self, length: int) -> list[tuple[Any, Any]]:
        """Return each round's permutation and signs. They come from AES, as NumPy's generators may change."""
        if length not in self._rounds:
            counter = modes.CTR(length.to_bytes(8) + bytes(8))
            stream = BlockCipher(algorithms.AES(self._vectors), counter).encryptor()
            draws = np.frombuffer(stream.update(bytes(_ROUNDS * length * 8)), "<u8").reshape(_ROUNDS, length)
            self._rounds[length] = [
                (
                    np.argsort(each >> np.uint64(1), kind="stable").astype(np.min_scalar_type(length)),
                    1 - 2 * (each & np.uint64(1)).astype(np.int8),
                )
                for each in draws
            ]
        return self._rounds[length]


def _subkey(secret: bytes, purpose: str) -> bytes:
    return HKDF(SHA256(), _KEY_SIZE, None, f"quietus seal {VERSION} {purpose}".encode()).derive(secret)


def _hartley(values: Any) -> Any:
    """It is orthogonal at any length, and its own inverse."""
    spectrum = np.fft.fft(values, norm="ortho")
    return spectrum.real - spectrum.imag


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
