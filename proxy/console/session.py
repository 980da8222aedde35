"""A browser's sign-in cookie, and the CSRF token that shows that a form came from the console.

The cookie holds the access token and an expiry time, sealed under a key derived from the ledger's. So
every worker can open it, no server stores it, and the access token is checked again for each page.
"""

import hmac
import json
import secrets
import time

from fastapi import Request, Response

from ...ledger import Ledger, QuietusError
from ...ledger.keys.crypto import seal, unseal

ROOT = "/v1/wrap/console"
LIFETIME = 8 * 3600
SESSION_COOKIE, _BROWSER_COOKIE = "quietus_session", "quietus_browser"
_PURPOSE = "console session"


def sealed(ledger: Ledger, token: str, until: float) -> str:
    return seal(ledger.lookup.digest(_PURPOSE, ""), json.dumps([token, until]).encode(), _PURPOSE).hex()


class Session:
    def __init__(self, request: Request, ledger: Ledger) -> None:
        self._request, self._ledger = request, ledger
        self._sealed = request.cookies.get(SESSION_COOKIE, "")
        self._browser = request.cookies.get(_BROWSER_COOKIE) or secrets.token_hex(16)

    @property
    def token(self) -> str | None:
        key = self._ledger.lookup.digest(_PURPOSE, "")
        try:
            token, until = json.loads(unseal(key, bytes.fromhex(self._sealed), _PURPOSE))
        except (ValueError, QuietusError):
            return None
        return token if time.time() < until else None

    @property
    def csrf(self) -> str:
        return self._ledger.lookup.digest("console form", f"{self._browser}\0{self._sealed}").hex()

    def sent(self, csrf: str) -> bool:
        """Return whether a form came from the console.

        Another port of this host can plant cookies, so the browser's `Sec-Fetch-Site` is checked too.
        """
        own_page = self._request.headers.get("sec-fetch-site", "same-origin") == "same-origin"
        return own_page and csrf.isascii() and hmac.compare_digest(csrf, self.csrf)

    def begin(self, response: Response, token: str) -> None:
        self._set(response, SESSION_COOKIE, sealed(self._ledger, token, time.time() + LIFETIME), LIFETIME)

    def end(self, response: Response) -> None:
        self._set(response, SESSION_COOKIE, "", 0)

    def mark_browser(self, response: Response) -> None:
        if self._request.cookies.get(_BROWSER_COOKIE) != self._browser:
            self._set(response, _BROWSER_COOKIE, self._browser, None)

    def _set(self, response: Response, name: str, value: str, seconds: int | None) -> None:
        secure = "https" in (self._request.scope["scheme"], self._request.headers.get("x-forwarded-proto"))
        response.set_cookie(name, value, seconds, path=ROOT, secure=secure, httponly=True, samesite="strict")
