"""The check page: one HTML file that holds its script and style, and whose policy forbids every request.

It is the same for every ledger. It holds no key, since a reader must get the key by a route of their own.
"""

import hashlib
import json
import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from ....ledger.tlog.note import to_base64
from ..coverage import vocabulary

_MODULES = "verifier.mjs", "wording.mjs", "form.mjs"
_IMPORT = re.compile(r"^import .*\n", re.MULTILINE)


@dataclass(frozen=True)
class CheckPage:
    html: str
    policy: str
    """Its content security policy, which the HTML repeats so that a saved copy keeps it."""


@cache
def check_page() -> CheckPage:
    # A page that is opened from a file cannot import, so the modules are joined into one.
    script = "\n".join(_IMPORT.sub("", _read(name)) for name in _MODULES)
    style = _read("page.css")
    policy = (
        f"default-src 'none'; script-src {_source(script)}; style-src {_source(style)}; img-src data:; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    words = json.dumps(vocabulary(), indent=1).replace("<", "\\u003c")
    return CheckPage(
        _read("page.html").format(policy=policy, style=style, words=words, script=script), policy
    )


def _read(name: str) -> str:
    return (files(__package__) / name).read_text("utf-8")


def _source(text: str) -> str:
    return f"'sha256-{to_base64(hashlib.sha256(text.encode()).digest())}'"
