"""What one page hands to the next, sealed into its link.

Every form ends in a redirect, so that Back and reload never send it again. The next page may need an id or
a message, which must stay out of access logs and the browser's history.

A memory's text, a search's words and a scan's terms stay out of the link even in sealed form, since logs
outlive an erasure. They are a *draft*, whose cookie opens only for that link and that sign-in.
"""

import base64
import json
import time
import zlib
from collections.abc import Mapping
from typing import Any

from ...ledger import Ledger, QuietusError
from ...ledger.keys.crypto import seal, unseal
from .session import LIFETIME

PARAMETER = "state"
_PURPOSE = "console link"


def sealed_state(ledger: Ledger, values: Mapping[str, Any], bound_to: str = "") -> str:
    plain = zlib.compress(json.dumps([time.time() + LIFETIME, values]).encode())
    return base64.urlsafe_b64encode(seal(ledger.lookup.digest(_PURPOSE, bound_to), plain, _PURPOSE)).decode()


def opened_state(ledger: Ledger, text: str, bound_to: str = "") -> dict[str, Any]:
    """Return the values, or none if the link is too old or is not the console's."""
    try:
        plain = unseal(ledger.lookup.digest(_PURPOSE, bound_to), base64.urlsafe_b64decode(text), _PURPOSE)
    except (ValueError, QuietusError):
        return {}
    until, values = json.loads(zlib.decompress(plain))
    return dict(values) if time.time() < until else {}
