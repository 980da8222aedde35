"""The rules: the write gate, erasure and receipts. Every door leads here.

A name that is imported `as` itself is for the other folders. Users get it from `quietus.wrap`.
"""

from .conformance import check_conformance
from .erasure.preview import Preview as Preview
from .errors import InvalidInputError as InvalidInputError
from .errors import InvalidSubjectError as InvalidSubjectError
from .errors import LegalHoldError as LegalHoldError
from .errors import ManifestChangedError as ManifestChangedError
from .errors import MemoryChangedError as MemoryChangedError
from .errors import NotFoundError as NotFoundError
from .errors import SealedStoreError as SealedStoreError
from .errors import StoreFailedError as StoreFailedError
from .errors import StoreRebuildingError as StoreRebuildingError
from .errors import SubjectForgottenError as SubjectForgottenError
from .errors import SubjectRestrictedError as SubjectRestrictedError
from .errors import UnreadableRowError as UnreadableRowError
from .governor import Governor
from .log.reports import Verdict as Verdict
from .mentions.model import Mention as Mention
from .mentions.model import Review as Review
from .mentions.signing import commits_to
from .receipts.check import verify_receipt as verify_receipt
from .receipts.printing import Issuer
from .receipts.receipt import Receipt as Receipt
from .requests.intake.lists import import_list, preview_list
from .requests.intake.mapping import ListMapping
from .requests.intake.maps import map_resolver
from .restriction.orders import Restriction as Restriction
from .retention import RetentionRule as RetentionRule
from .state.declarations import provenance as provenance

__all__ = [
    "Governor",
    "Issuer",
    "ListMapping",
    "check_conformance",
    "commits_to",
    "import_list",
    "map_resolver",
    "preview_list",
]
