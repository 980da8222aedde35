"""The Python door: `memory = wrap(Memory())`."""

from ..adapters import Adapter, Copy
from ..governance import (
    InvalidInputError,
    InvalidSubjectError,
    LegalHoldError,
    ManifestChangedError,
    MemoryChangedError,
    Mention,
    NotFoundError,
    Preview,
    Receipt,
    RetentionRule,
    Review,
    SealedStoreError,
    StoreRebuildingError,
    SubjectForgottenError,
    UnreadableRowError,
    Verdict,
    provenance,
    verify_receipt,
)
from ..ledger import LedgerUnavailableError, NotGenuineError, QuietusError
from .installing import Installation, install
from .wrapping import governor, wrap

__all__ = [
    "Adapter",
    "Copy",
    "Installation",
    "InvalidInputError",
    "InvalidSubjectError",
    "LedgerUnavailableError",
    "LegalHoldError",
    "ManifestChangedError",
    "MemoryChangedError",
    "Mention",
    "NotFoundError",
    "NotGenuineError",
    "Preview",
    "QuietusError",
    "Receipt",
    "RetentionRule",
    "Review",
    "SealedStoreError",
    "StoreRebuildingError",
    "SubjectForgottenError",
    "UnreadableRowError",
    "Verdict",
    "governor",
    "install",
    "provenance",
    "verify_receipt",
    "wrap",
]
