"""Where a ledger is: a folder, or a PostgreSQL URL. A URL is shown without its password."""

import math
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

from .errors import LedgerUnavailableError

_HOST = r"(?:\[[^\]@/?=]*\]|[^:@/?,\[&;=]*)(?::\d{0,5})?"  # Anything else after a colon may be a password.
_PAIR = r"[^@&=]+=[^@&=]*"  # A second = is another pair, after the wrong separator.
_URL = re.compile(
    r"postgres(?:ql)?://(?:(?P<user>[^:@/?=]*)(?::(?P<password>[^@/?]*))?@)?"
    rf"(?P<place>{_HOST}(?:,{_HOST})*(?:/[^@?&;=]*)?)(?:\?(?P<query>(?:&|{_PAIR}(?:&|\Z))*))?",
    re.I,
)
_KEYWORDS = re.compile(r"(?:^|[\s;?&])(?:host|dbname|password)\s*=", re.I)
_NEARLY_URL = re.compile(r"postgres(?:ql)?//|[^/]*:|(?!/[^/])[^:]*:.*@", re.I | re.S)
_TENANT = re.compile(r"[a-z0-9][a-z0-9_-]{0,49}")
_OURS = ("tenant", "keys", "lease")
_SHOWN = (
    *_OURS,
    *("host", "hostaddr", "port", "user", "dbname", "service", "passfile", "target_session_attrs"),
    *("sslmode", "sslrootcert", "sslcert", "sslkey", "sslcrl", "sslnegotiation", "gssencmode"),
    *("channel_binding", "require_auth", "connect_timeout", "application_name"),
)
_LEASE_SECONDS = 15


@dataclass(frozen=True)
class PostgresUrl:
    """A libpq URL, with three parameters of our own: `tenant`, `keys` and `lease`."""

    text: str = field(repr=False)
    conninfo: str = field(repr=False)
    shown: str
    tenant: str | None
    keys: Path | None
    """A folder with signing.key and root.key, in place of those that the environment supplies."""
    lease: float
    """For how many seconds a silent process counts as alive."""
    has_password: bool

    @classmethod
    def parse(cls, text: str) -> "PostgresUrl":
        if not (match := _URL.fullmatch(text)):
            raise LedgerUnavailableError(
                "a ledger is a folder or a URL, postgresql://user@host/database?name=value&name=value, "
                "in whose parts @ / ? & ; = and % are percent-encoded"
            )
        pairs = [pair.partition("=") for pair in (match["query"] or "").split("&") if pair]
        ours = {name: unquote(value) for name, _, value in pairs if name in _OURS}
        theirs = "&".join("".join(pair) for pair in pairs if pair[0] not in _OURS)
        authority = text[text.index("://") : match.end("place")]
        if (tenant := ours.get("tenant")) is not None and not _TENANT.fullmatch(tenant):
            raise LedgerUnavailableError("a tenant's name is up to 50 lower-case letters, digits, - and _")
        user = f"{match['user']}@" if match["user"] else ""
        plain = "&".join("".join(pair) for pair in pairs if pair[0] in _SHOWN)
        return cls(
            text,
            f"postgresql{authority}" + (f"?{theirs}" if theirs else ""),
            f"postgresql://{user}{match['place']}" + (f"?{plain}" if plain else ""),
            tenant,
            Path(ours["keys"]).expanduser().absolute() if "keys" in ours else None,
            _seconds(ours["lease"]) if "lease" in ours else _LEASE_SECONDS,
            bool(match["password"]) or any(name.endswith("password") for name, _, _ in pairs),
        )

    @property
    def schema(self) -> str:
        return f"quietus_{self.tenant}" if self.tenant else "quietus"

    def with_parameters(self, **parameters: object) -> "PostgresUrl":
        added = "&".join(f"{name}={quote(str(value))}" for name, value in parameters.items())
        return self.parse(self.text + ("&" if "?" in self.text else "?") + added)

    def __str__(self) -> str:
        return self.shown


Location = str | os.PathLike[str] | PostgresUrl


def resolve(location: Location | None) -> Path | PostgresUrl:
    if isinstance(location, PostgresUrl):
        return location
    text = os.fspath(location or "~/.quietus")
    return PostgresUrl.parse(text.strip()) if is_url(text) else Path(text).expanduser().resolve()


def is_url(text: str) -> bool:
    """Return whether the text is a URL.

    A mistyped URL raises, since it would otherwise become a folder with the password in its name.
    """
    if "://" in text or text.lower().startswith(("postgres:/", "postgresql:/")):  # A `Path` drops a slash.
        return True
    if _KEYWORDS.search(text):
        raise LedgerUnavailableError("name a database by a postgresql:// URL, not by keyword=value pairs")
    if _NEARLY_URL.match(text.strip()):
        raise LedgerUnavailableError(
            "the ledger looks like a mistyped URL: begin it with postgresql://, "
            "or if it is a folder give its absolute path"
        )
    return False


def location_text(location: Path | PostgresUrl) -> str:
    """Return the text that opens the location again. Never show it: it may hold a password."""
    return location.text if isinstance(location, PostgresUrl) else str(location)


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0.5 <= seconds <= 3600:
        raise LedgerUnavailableError("`lease` is a number of seconds, from 0.5 to 3600")
    return seconds
