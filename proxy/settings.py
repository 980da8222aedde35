"""How one sidecar runs."""

from dataclasses import dataclass, field

from ..governance.config.model import Config


@dataclass(frozen=True)
class ServeSettings:
    no_auth: bool = False
    """Only on loopback, where it also refuses foreign `Host` and `Origin` headers."""
    max_body_bytes: int = 10_000_000
    upstream_timeout: float = 300
    """For each of: connecting to a store, and every wait for more of its reply."""
    body_timeout: float = 30
    """For a caller to send a whole body. One who stalls would otherwise hold up a shutdown."""
    log_requests: bool = True
    admin_token: str = field(default="", repr=False)
    config: Config = field(default_factory=Config)
    """For the resolver, the retention rules, the callbacks and the schedule."""
