"""A receipt as a page for the person. It claims no more than the receipt does, and marks what it adds."""

from dataclasses import dataclass

from ...ledger import Ledger
from ..log.entries import ReceiptEntry
from .features import wordings
from .filing import key_that_signed
from .printing import Issuer, render
from .receipt import Receipt
from .signed_page import sign_page


@dataclass(frozen=True)
class Setting:
    """What the ledger knows around a receipt."""

    asker: str | None = None
    """The receipt's `requested_by`, unless that is a token's name or a default."""
    reference: str | None = None
    name: str | None = None
    email: str | None = None
    later: ReceiptEntry | None = None
    """A later look that the reader must know of: it found data, was not completed, or follows a return."""
    came_back: bool = False


def certificate_page(
    ledger: Ledger, receipt: Receipt, setting: Setting | None = None, issuer: Issuer | None = None
) -> str:
    """Return the signed page of one of the ledger's receipts, which names the key that signed the receipt."""
    return sign_page(ledger, receipt, printable(receipt, key_that_signed(ledger, receipt), setting, issuer))


def printable(
    receipt: Receipt, verifier_key: str, setting: Setting | None = None, issuer: Issuer | None = None
) -> str:
    """Return what the page shows, without its proof."""
    setting = setting or Setting(asker=receipt.certificate.requested_by)
    return render(
        "receipts/certificate.html",
        receipt=receipt,
        features=wordings(receipt.features, receipt.verdict),
        key=verifier_key,
        setting=setting,
        issuer=issuer,
    )
