"""A receipt as a page for someone who reads no JSON. It says no more than the receipt does."""

from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

from .receipt import Receipt

if TYPE_CHECKING:
    from jinja2 import Template


@cache
def _page() -> "Template":
    from jinja2 import Environment, StrictUndefined  # Here, or every command would wait for it to load.

    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.from_string(files(__package__).joinpath("certificate.html").read_text("utf-8"))


def printable(receipt: Receipt, verifier_key: str) -> str:
    """Return one HTML page, with no script and no outside asset. The proof is the JSON, not the page."""
    return _page().render(receipt=receipt, certificate=receipt.certificate, key=verifier_key)
