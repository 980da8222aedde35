"""A page that carries its receipt, under a signature over every character of the page.

The receipt alone would verify inside any text at all. Signing the text leaves the wording free to change
between releases, which rendering the page again and comparing would not.
"""

import hashlib
import html
import re
from collections.abc import Sequence
from dataclasses import dataclass

from ...ledger import Ledger, NotGenuineError
from ...ledger.tlog.chain import latest_keys
from ...ledger.tlog.note import VerifierKey, from_base64, open_note, to_base64
from ...ledger.tlog.proof import Proof
from ..errors import InvalidInputError
from .receipt import Receipt

PAGE_VERSION = 1
_TITLE = "quietus certificate page"
"""No log's name has a space, so this note cannot pass for a checkpoint."""
_COMMENT = re.compile(r"<!-- quietus-([a-z]+)\n([A-Za-z0-9+/=\n]*)-->")
_VERSION = re.compile(rf"{_TITLE}\nversion (\d{{1,9}})\n")
_HEADING = re.compile(r"<h1>([^<]*)</h1>")
_LATER = re.compile(r'<p class="notice" data-later="([a-z-]+)">([^<]*)</p>')
_LINE = 76


def sign_page(ledger: Ledger, receipt: Receipt, page: str) -> str:
    """Return the page, followed by the receipt, the key's later rotations, and the signature."""
    index = Proof.parse(receipt.certificate.proof).index
    with ledger.read() as view:
        signer, later = ledger.signer(view), [each for each in view.rotations() if each.index > index]
    parts = [page, _comment("receipt", receipt.to_json()), *(_comment("rotation", str(e)) for e in later)]
    text = _with_plain_line_ends("\n".join([*parts, ""]))
    return f"{text}{_comment('signature', signer.sign(_statement(text)))}\n"


def is_page(document: str | bytes) -> bool:
    start = document[:256]
    text = start if isinstance(start, str) else start.decode(errors="replace")
    return text.lstrip("\ufeff \t\r\n").startswith("<")


@dataclass(frozen=True)
class SignedPage:
    text: str
    """All that comes before the signature."""
    receipt: str
    later_rotations: Sequence[Proof]
    signature: str

    @classmethod
    def parse(cls, document: str | bytes) -> "SignedPage":
        page = _with_plain_line_ends(_decoded(document)).removeprefix("\ufeff").rstrip("\n")
        comments = list(_COMMENT.finditer(page))
        names = [each[1] for each in comments]
        if names != ["receipt", *["rotation"] * (len(names) - 2), "signature"]:
            raise NotGenuineError("this page carries no whole proof: check the file as issued, or its JSON")
        if comments[-1].end() < len(page):
            raise _changed()
        receipt, *rotations, signature = (_decoded(from_base64(e[2].replace("\n", ""))) for e in comments)
        return cls(page[: comments[-1].start()], receipt, list(map(Proof.parse, rotations)), signature)

    @property
    def says(self) -> list[str]:
        """Its title, and what it tells of a later look."""
        texts = [*_HEADING.findall(self.text), *(text for _, text in _LATER.findall(self.text))]
        return [" ".join(html.unescape(each).split()).removesuffix(" *") for each in texts]

    @property
    def came_back(self) -> bool:
        return "came-back" in dict(_LATER.findall(self.text))

    def verify(self, receipt_rotations: Sequence[Proof], trusted: Sequence[VerifierKey]) -> None:
        """Raise unless the receipt's key, or one that has replaced it, signed exactly this text."""
        keys = latest_keys([*receipt_rotations, *self.later_rotations], trusted)
        statement, _ = open_note(self.signature, keys)
        if (version := _VERSION.match(statement)) and int(version[1]) > PAGE_VERSION:
            raise InvalidInputError("the page has a newer format than this Quietus reads: upgrade it")
        if statement != _statement(self.text):
            raise _changed()


def _statement(text: str) -> str:
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).digest()
    return f"{_TITLE}\nversion {PAGE_VERSION}\n{to_base64(digest)}\n"


def _comment(name: str, text: str) -> str:
    encoded = to_base64(text.encode())
    lines = "".join(f"{encoded[start : start + _LINE]}\n" for start in range(0, len(encoded), _LINE))
    return f"<!-- quietus-{name}\n{lines}-->"


def _with_plain_line_ends(text: str) -> str:
    """Mail programs rewrite line ends, and a browser shows them all alike."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _decoded(document: str | bytes) -> str:
    try:
        return document if isinstance(document, str) else document.decode()
    except UnicodeDecodeError:
        raise _changed() from None


def _changed() -> NotGenuineError:
    return NotGenuineError("the page has been changed since it was signed: ask its issuer for the original")
