"""Symmetric cryptography: sealing, commitments, the root key and the lookup key."""

import os
from base64 import urlsafe_b64encode
from hashlib import sha256

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC

from ..errors import LedgerUnavailableError
from ..tlog.note import to_base64

KEY_SIZE = 32
_NONCE_SIZE = 12
ROOT_ID_SIZE = 4
WRAPPED_SIZE = ROOT_ID_SIZE + _NONCE_SIZE + KEY_SIZE + 16


def seal(key: bytes | AESGCM, plain: bytes, context: str) -> bytes:
    """Encrypt with AES-256-GCM.

    `context` ties the value to its row, so that it cannot be moved to another.
    """
    nonce, cipher = os.urandom(_NONCE_SIZE), AESGCM(key) if isinstance(key, bytes) else key
    return nonce + cipher.encrypt(nonce, plain, context.encode())


def unseal(key: bytes | AESGCM, sealed: bytes, context: str) -> bytes:
    try:
        cipher = AESGCM(key) if isinstance(key, bytes) else key
        return cipher.decrypt(sealed[:_NONCE_SIZE], sealed[_NONCE_SIZE:], context.encode())
    except (InvalidTag, ValueError):
        raise LedgerUnavailableError(
            "a sealed value does not open: the ledger is damaged, or its key files are another ledger's"
        ) from None


def commitment(key: bytes, data: bytes) -> str:
    mac = HMAC(key, SHA256())
    mac.update(data)
    return to_base64(mac.finalize())


class RootKey:
    """Wraps every other symmetric key. A wrapped key names its root, so that roots can rotate."""

    def __init__(self, secret: bytes) -> None:
        self._cipher = AESGCM(secret)
        self.id = sha256(b"quietus root key\n" + secret).digest()[:ROOT_ID_SIZE]

    def wrap(self, key: bytes, context: str) -> bytes:
        return self.id + seal(self._cipher, key, context)

    def unwrap(self, wrapped: bytes, context: str) -> bytes:
        return unseal(self._cipher, wrapped[ROOT_ID_SIZE:], context)


class LookupKey:
    """Turns an id into a reference that means nothing without this key.

    A reference is derived, not looked up: no table stands between an id and its fence, so editing
    a table cannot lift one unnoticed.
    """

    def __init__(self, secret: bytes) -> None:
        self._keyed = HMAC(secret, SHA256())

    def digest(self, purpose: str, text: str) -> bytes:
        mac = self._keyed.copy()
        mac.update(f"{purpose}\0{text}".encode(errors="surrogatepass"))
        return mac.finalize()

    def reference(self, purpose: str, text: str) -> str:
        return urlsafe_b64encode(self.digest(purpose, text)[:16])[:22].decode()
