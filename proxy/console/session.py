"""A browser's sign-in cookie, and the CSRF token that shows that a form came from the console.

The cookie holds the access token and an expiry time, sealed under a key derived from the ledger's. So
every worker can open it, no server stores it, and the access token is checked again for each page.
Signing out notes the cookie in the ledger's vault until it would have expired, so every worker refuses it.
"""

import hmac
import json
import secrets
import time
from functools import partial
from typing import Literal, NamedTuple

from fastapi import Request, Response

from ...ledger import Ledger, QuietusError
from ...ledger.keys.crypto import seal, unseal
from ...ledger.transaction import Transaction, View

ROOT = "/v1/wrap/console"
LIFETIME = 8 * 3600
SESSION_COOKIE, _BROWSER_COOKIE = "quietus_session", "quietus_browser"
_DRAFT_COOKIE = "quietus_draft"
_PURPOSE = "console session"
_ENDED = "console", "ended sessions"


class _Opened(NamedTuple):
    token: str
    until: float
    name: str
    """The same for every spelling of one cookie."""


def _ended(view: View) -> dict[str, float]:
    return view.vault.get_sealed(*_ENDED) or {}


def sealed(ledger: Ledger, token: str, until: float) -> str:
    return seal(ledger.lookup.digest(_PURPOSE, ""), json.dumps([token, until]).encode(), _PURPOSE).hex()


class Session:
    def __init__(self, request: Request, ledger: Ledger) -> None:
        self._request, self._ledger = request, ledger
        self._sealed = request.cookies.get(SESSION_COOKIE, "")
        self._browser = request.cookies.get(_BROWSER_COOKIE) or secrets.token_hex(16)

    @property
    def token(self) -> str | None:
        if not (opened := self._opened()):
            return None
        with self._ledger.read() as view:
            return None if opened.name in _ended(view) else opened.token

    @property
    def csrf(self) -> str:
        return self._csrf(self._sealed)

    def sent(self, csrf: str, *, signing_in: bool = False) -> bool:
        """Return whether a form came from the console.

        Another port of this host can plant cookies, so the browser's `Sec-Fetch-Site` is checked too.
        A link from another site arrives without the session's cookie, though its sign-in form sends it.
        """
        own_page = self._request.headers.get("sec-fetch-site", "same-origin") == "same-origin"
        expected = [self.csrf, self._csrf("")] if signing_in else [self.csrf]
        return own_page and csrf.isascii() and any(hmac.compare_digest(csrf, each) for each in expected)

    @property
    def draft(self) -> str:
        """The sealed draft that this browser keeps for this page."""
        return self._request.cookies.get(_DRAFT_COOKIE, "")

    def keep_draft(self, response: Response, page: str, draft: str) -> None:
        self._set(response, _DRAFT_COOKIE, draft, None, page)

    def revoke(self) -> None:
        """Have every worker refuse this cookie, and any copy of it."""

        def note(transaction: Transaction, opened: _Opened) -> None:
            ended = {name: until for name, until in _ended(transaction).items() if until > time.time()}
            transaction.vault.put_sealed(*_ENDED, {**ended, opened.name: opened.until})

        if opened := self._opened():
            self._ledger.commit(partial(note, opened=opened))

    def begin(self, response: Response, token: str) -> None:
        self._set(response, SESSION_COOKIE, sealed(self._ledger, token, time.time() + LIFETIME), LIFETIME)

    def end(self, response: Response) -> None:
        self._set(response, SESSION_COOKIE, "", 0)

    def mark_browser(self, response: Response) -> None:
        if self._request.cookies.get(_BROWSER_COOKIE) != self._browser:
            self._set(response, _BROWSER_COOKIE, self._browser, None)

    def _opened(self) -> _Opened | None:
        lookup = self._ledger.lookup
        try:
            plain = unseal(lookup.digest(_PURPOSE, ""), bytes.fromhex(self._sealed), _PURPOSE)
            token, until = json.loads(plain)
        except (ValueError, QuietusError):
            return None
        name = lookup.reference("ended session", plain.decode())
        return _Opened(token, until, name) if time.time() < until else None

    def _csrf(self, cookie: str) -> str:
        return self._ledger.lookup.digest("console form", f"{self._browser}\0{cookie}").hex()

    def _set(self, response: Response, name: str, value: str, seconds: int | None, page: str = "") -> None:
        secure = "https" in (self._request.scope["scheme"], self._request.headers.get("x-forwarded-proto"))
        # Were the browser's mark withheld from a link, a new one would put every open form out of date.
        site: Literal["strict", "lax"] = "lax" if name == _BROWSER_COOKIE else "strict"
        path = f"{ROOT}{page}"
        response.set_cookie(name, value, seconds, path=path, secure=secure, httponly=True, samesite=site)
