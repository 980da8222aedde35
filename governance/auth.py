"""Tokens, and what their holders may do.

A grant is a fact in the log, so verification covers it, and every process sees a revocation at once.
The ledger holds a keyed digest of a token, never the token.
"""

import hmac
import secrets
import threading
import time
from dataclasses import dataclass
from enum import StrEnum

from ..ledger import Ledger, QuietusError
from ..ledger.transaction import Transaction
from .errors import InvalidInputError, NotFoundError
from .log.entries import GrantEntry, parse_entry, read_fact, read_facts
from .validation import require_name

FROM_ENVIRONMENT = "environment"
"""The name of whoever holds `QUIETUS_ADMIN_TOKEN`."""
DENIAL_SECONDS = 60
_EVER_GRANTED = "access/granted"


class Role(StrEnum):
    """In order. Each may do all that the ones before it may."""

    METRICS = "metrics"
    READ = "read"
    WRITE = "write"
    ADMIN = "admin"

    def covers(self, needed: "Role") -> bool:
        return list(Role).index(self) >= list(Role).index(needed)


class UnauthenticatedError(QuietusError):
    code = "unauthenticated"


class ForbiddenError(QuietusError):
    code = "forbidden"


@dataclass(frozen=True)
class Grant:
    name: str
    role: Role
    created: str | None = None

    @classmethod
    def of(cls, entry: GrantEntry) -> "Grant":
        return cls(entry.name, Role(entry.role), entry.at)


class Access:
    def __init__(self, ledger: Ledger, admin_token: str = "") -> None:
        """`admin_token` is the one from the deployment's environment, which the ledger does not store."""
        self._ledger = ledger
        self._from_environment = admin_token.encode(errors="surrogatepass")
        self._denials = _Denials(ledger)

    def create(self, name: str, role: Role) -> str:
        """Make a token, and return it. It cannot be shown again."""
        if require_name("a token", name) == FROM_ENVIRONMENT:
            raise InvalidInputError(f"the name {name} stands for QUIETUS_ADMIN_TOKEN: choose another")
        token = _new_token()
        self._ledger.commit(lambda transaction: self._grant(transaction, name, role, token))
        return token

    def bootstrap(self) -> str | None:
        """Make an admin token if the ledger has never had a token. Otherwise return None."""
        if self._from_environment:
            return None
        token = _new_token()

        def work(transaction: Transaction) -> str | None:
            if transaction.fact(_EVER_GRANTED):
                return None
            self._grant(transaction, "admin", Role.ADMIN, token)
            return token

        return self._ledger.commit(work)

    def grants(self) -> list[Grant]:
        with self._ledger.read() as view:
            return [Grant.of(entry) for entry in read_facts(view, "token", GrantEntry)]

    def revoke(self, name: str) -> None:
        require_name("a token", name)

        def work(transaction: Transaction) -> None:
            if not (grant := read_fact(transaction, f"principal/{name}", GrantEntry)):
                raise NotFoundError("no token has this name: see `quietus token list`")
            facts = [fact for fact in grant.sets if fact != _EVER_GRANTED]
            transaction.append("revocation", name=name, clears=facts)

        self._ledger.commit(work)

    def identify(self, token: str) -> str:
        """Return the name of the token's holder, who must have the role `read` at least."""
        return self.authorize(token, Role.READ)

    def authorize(self, token: str | None, needed: Role, route: str | None = None) -> str:
        """Return the holder's name, or record a refusal and raise. `route` is a template, never a path."""
        if not (grant := self._find(token)):
            self._denials.note(UnauthenticatedError.code, None, route)
            raise UnauthenticatedError(
                "the token is missing, unknown or revoked. `quietus token create` makes one"
            )
        if not grant.role.covers(needed):
            self._denials.note(ForbiddenError.code, grant.name, route)
            raise ForbiddenError(f"this needs the role {needed}, and the token has {grant.role}")
        return grant.name

    def is_from_environment(self, token: str) -> bool:
        """Return whether this is the environment's admin token. The ledger is not read."""
        return bool(token) and hmac.compare_digest(
            token.encode(errors="surrogatepass"), self._from_environment
        )

    def _find(self, token: str | None) -> Grant | None:
        if not token:
            return None
        if self.is_from_environment(token):
            return Grant(FROM_ENVIRONMENT, Role.ADMIN)
        fact = self._fact(token)
        with self._ledger.read() as view:
            found = view.fact(fact)
        entry = found and parse_entry(found)
        return Grant.of(entry) if isinstance(entry, GrantEntry) and fact in entry.sets else None

    def _grant(self, transaction: Transaction, name: str, role: Role, token: str) -> None:
        if transaction.fact(f"principal/{name}"):
            raise InvalidInputError(f"a token is already named {name}: revoke it, or choose another name")
        facts = [self._fact(token), f"principal/{name}", _EVER_GRANTED]
        transaction.append("grant", name=name, role=role, sets=facts)

    def _fact(self, token: str) -> str:
        return f"token/{self._ledger.lookup.digest('token', token).hex()}"


class _Denials:
    """Records one refusal a minute for each holder, and one for all strangers, so nobody fills the log."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._lock = ledger, threading.Lock()
        self._quiet: dict[str | None, tuple[float, int]] = {}

    def note(self, code: str, actor: str | None, route: str | None) -> None:
        with self._lock:
            now = time.monotonic()
            until, skipped = self._quiet.get(actor, (now, 0))
            if now < until:
                self._quiet[actor] = until, skipped + 1
                return
            self._quiet[actor] = now + DENIAL_SECONDS, 0
        self._ledger.defer(
            lambda transaction: transaction.append(
                "denial", code=code, actor=actor, route=route, skipped=skipped
            )
        )


def _new_token() -> str:
    return f"quietus_{secrets.token_hex(32)}"
