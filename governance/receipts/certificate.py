"""A receipt as a page for someone who reads no JSON. It says no more than the receipt does."""

from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

from ...ledger import Ledger
from .coverage import explained
from .filing import key_that_signed
from .receipt import Receipt

if TYPE_CHECKING:
    from jinja2 import Template


@cache
def _page() -> "Template":
    from jinja2 import Environment, StrictUndefined  # Here, or every command would wait for it to load.

    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["explained"] = explained
    return environment.from_string(files(__package__).joinpath("certificate.html").read_text("utf-8"))


def certificate_page(ledger: Ledger, receipt: Receipt) -> str:
    """Return the page of one of the ledger's receipts, which names the key that signed the receipt."""
    return printable(receipt, key_that_signed(ledger, receipt))


def printable(receipt: Receipt, verifier_key: str) -> str:
    """Return one HTML page, with no script and no outside asset. The proof is the JSON, not the page."""
    return _page().render(receipt=receipt, certificate=receipt.certificate, key=verifier_key)
