"""Quietus's own connections to a store, with one httpx client for each call that is under way.

Threads that share a client can lose a call: its pool closes a connection that it takes for idle
just as another thread begins to use it.
"""

from collections import deque
from contextlib import suppress

import httpx

from ..internals import require_attributes

_MAX_IDLE = 64


def proxy_for(url: str) -> str | None:
    """Return the proxy that these clients use for a URL, by httpx's own reading of the environment."""
    private = ("_utils.URLPattern.matches", "_utils.get_environment_proxies")
    require_attributes("httpx", httpx, *private, to="follow the proxy variables")
    variables = httpx._utils.get_environment_proxies()
    proxies = {httpx._utils.URLPattern(pattern): proxy for pattern, proxy in variables.items()}
    return next((proxies[pattern] for pattern in sorted(proxies) if pattern.matches(httpx.URL(url))), None)


class OwnClients:
    def __init__(self) -> None:
        self._certificates = httpx.create_ssl_context()
        self._idle: deque[httpx.Client] = deque()

    def send(self, request: httpx.Request, *, follow_redirects: bool) -> httpx.Response:
        try:
            client = self._idle.pop()
        except IndexError:
            client = httpx.Client(verify=self._certificates)
        try:
            return client.send(request, follow_redirects=follow_redirects)
        finally:
            if len(self._idle) < _MAX_IDLE:
                self._idle.append(client)
            else:
                client.close()

    def close(self) -> None:
        """Close the idle connections. A later call connects again."""
        with suppress(IndexError):
            while True:
                self._idle.pop().close()
