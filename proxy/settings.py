"""How one sidecar runs."""

from dataclasses import dataclass, field

from ..governance.config.model import Config


@dataclass(frozen=True)
class ServeSettings:
    no_auth: bool = False
    """Ask for no token. Allowed only on loopback, where foreign `Host` and `Origin` headers are refused."""
    max_body_bytes: int = 10_000_000
    upstream_timeout: float = 300
    """Seconds allowed for connecting to a store, and for each wait for more of its reply."""
    body_timeout: float = 30
    """Seconds allowed for a caller to send a whole body. A stalled caller would hold up a shutdown."""
    header_timeout: float = 10
    """Seconds allowed for a request's headers, from the connection's start or else from their first byte."""
    log_requests: bool = True
    admin_token: str = field(default="", repr=False)
    config: Config = field(default_factory=Config)
    """The source of the resolver, the retention rules, the webhooks and the schedule."""
