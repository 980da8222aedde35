"""The check for `--no-auth`, where being on this machine is the only credential.

A web page in a local browser must not be able to borrow that credential.
"""

import re

from ..adapters.locality import is_loopback
from .asgi import Scope
from .refusals import Refusal

_AUTHORITY = re.compile(r"(?:\[([0-9a-f:]+)\]|([0-9a-z.]+))(?::\d+)?")


def require_local_caller(scope: Scope) -> None:
    """Refuse a request from another site's page.

    Such a page shows in `Origin`, or in `Host` if its name was pointed at this machine.
    """
    headers = dict(scope["headers"])
    host = headers.get(b"host", b"").lower()
    named = _AUTHORITY.fullmatch(host.decode("latin-1"))
    if not named or not is_loopback(named[1] or named[2]):
        raise Refusal(403, "foreign_host", "with --no-auth, the Host header must name a loopback address")
    if headers.get(b"origin", b"http://" + host).lower() != b"http://" + host:
        raise Refusal(403, "foreign_origin", "with --no-auth, pages from other origins are refused")
