"""The Python door: `memory = wrap(Memory())`."""

from ..adapters import Adapter, Copy
from ..governance import (
    InvalidInputError,
    InvalidSubjectError,
    LegalHoldError,
    ManifestChangedError,
    NotFoundError,
    Preview,
    Receipt,
    RetentionRule,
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
    "NotFoundError",
    "NotGenuineError",
    "Preview",
    "QuietusError",
    "Receipt",
    "RetentionRule",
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
