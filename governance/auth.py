"""Tokens, and what their holders may do.

A grant is a fact in the log, so verification covers it, and every process sees a revocation at once.
The ledger holds a keyed digest of a token, never the token.

Limits fail closed: a caller must say which it honours, or a limited token is refused. An older release
would ignore a limit, so such a grant is filed under a name that it never looks up. A prefix can be a
whole subject id, so it is sealed until the revocation, and the log holds a keyed commitment to it.
"""

import hmac
import re
import secrets
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime
from enum import Flag, StrEnum, auto

from ..ledger import Ledger, QuietusError
from ..ledger.transaction import Transaction, View
from .errors import InvalidInputError, NotFoundError
from .log.entries import GrantEntry, parse_entry, read_fact, read_facts
from .validation import log_time, require_name

FROM_ENVIRONMENT = "environment"
"""The name of whoever holds `QUIETUS_ADMIN_TOKEN`."""
DENIAL_SECONDS = 60
_EVER_GRANTED = "access/granted"
_PLAIN, _LIMITED = "token", "limited_token"
LOST_PREFIX = "(prefix lost)"
_SEALED_PREFIX = "subject_prefix"
_PREFIX = re.compile(r"[^\s*%]{1,128}")
"""A store may trim white space, or read a wildcard, and so reach an id without the prefix."""


class Role(StrEnum):
    """Each of the first four covers the ones before it. The others cover only themselves."""

    METRICS = "metrics"
    READ = "read"
    WRITE = "write"
    ADMIN = "admin"
    DESK = "desk"
    HOLDS = "holds"
    AUDITOR = "auditor"

    def covers(self, needed: "Needed") -> bool:
        if isinstance(needed, tuple):
            return any(map(self.covers, needed))
        if self in _RANKED and needed in _RANKED:
            return _RANKED.index(self) >= _RANKED.index(needed)
        return self in (needed, Role.ADMIN)


_RANKED = (Role.METRICS, Role.READ, Role.WRITE, Role.ADMIN)
Needed = Role | tuple[Role, ...]
"""A role, or several of which any will do."""


def needed_in_words(needed: Needed) -> str:
    return " or ".join(needed) if isinstance(needed, tuple) else needed


class Limit(Flag):
    NONE = 0
    STORES = auto()
    PREFIX = auto()
    BOTH = STORES | PREFIX


class UnauthenticatedError(QuietusError):
    code = "unauthenticated"


class ForbiddenError(QuietusError):
    code = "forbidden"


@dataclass(frozen=True)
class Grant:
    name: str
    role: Role
    created: str | None = None
    stores: tuple[str, ...] | None = None
    """None for every store."""
    subject_prefix: str | None = None
    """`LOST_PREFIX` if the sealed value is gone or altered. The token is then refused."""
    expires: str | None = None
    made_by: str | None = None
    """The principal who made the token, in the word of whoever held the ledger's keys."""

    @classmethod
    def of(cls, view: View, entry: GrantEntry) -> "Grant":
        limits = entry.stores, _open_prefix(view, entry.subject_prefix), entry.expires
        return cls(entry.name, Role(entry.role), entry.first_recorded_at, *limits, entry.made_by)

    @property
    def limits(self) -> Limit:
        stores = Limit.NONE if self.stores is None else Limit.STORES
        return stores if self.subject_prefix is None else stores | Limit.PREFIX

    @property
    def expired(self) -> bool:
        return self.expires is not None and datetime.fromisoformat(self.expires) <= datetime.now(UTC)

    def require(self, needed: Needed, honours: Limit = Limit.NONE) -> None:
        """Raise unless the role is enough, and every limit is one that the caller honours."""
        if not self.role.covers(needed):
            raise ForbiddenError(
                f"this needs the role {needed_in_words(needed)}, and {self.name} has {self.role}"
            )
        if Limit.STORES in self.limits & ~honours:
            raise ForbiddenError("this covers every store, and the token is limited to some")
        if Limit.PREFIX in self.limits & ~honours:
            raise ForbiddenError("this can reach anybody, and the token is limited to a prefix of ids")


def grant_named(view: View, name: str) -> Grant | None:
    """Return the grant that has this name, unless it was revoked. It may have expired."""
    if name == FROM_ENVIRONMENT:
        return Grant(FROM_ENVIRONMENT, Role.ADMIN)
    entry = read_fact(view, f"principal/{name}", GrantEntry)
    return Grant.of(view, entry) if entry else None


class Access:
    def __init__(self, ledger: Ledger, admin_token: str = "") -> None:
        """`admin_token` is the one from the deployment's environment, which the ledger does not store."""
        self._ledger = ledger
        self._from_environment = admin_token.encode(errors="surrogatepass")
        self._denials = _Denials(ledger)

    def create(
        self,
        name: str,
        role: Role,
        *,
        stores: Iterable[str] | None = None,
        subject_prefix: str | None = None,
        expires: date | str | None = None,
        made_by: str | None = None,
    ) -> str:
        """Make a token, and return it. It cannot be shown again. `made_by` names a token in force."""
        if require_name("a token", name) == FROM_ENVIRONMENT:
            raise InvalidInputError(f"the name {name} stands for QUIETUS_ADMIN_TOKEN: choose another")
        grant = Grant(
            name,
            Role(role),
            stores=None if stores is None else _store_names(stores),
            subject_prefix=subject_prefix,
            expires=None if expires is None else log_time("the expiry", expires),
            made_by=None if made_by is None else require_name("a token", made_by),
        )
        if subject_prefix is not None and not (
            _PREFIX.fullmatch(subject_prefix) and subject_prefix.isprintable()
        ):
            raise InvalidInputError("a prefix is 1 to 128 characters, without white space, * or %")
        if grant.expired:
            raise InvalidInputError("the expiry must be in the future")
        token = _new_token()
        self._ledger.commit(lambda transaction: self._grant(transaction, grant, token))
        return token

    def bootstrap(self) -> str | None:
        """Make an admin token if the ledger has never had a token. Otherwise return None."""
        if self._from_environment:
            return None
        token = _new_token()

        def work(transaction: Transaction) -> str | None:
            if transaction.fact(_EVER_GRANTED):
                return None
            self._grant(transaction, Grant("admin", Role.ADMIN), token)
            return token

        return self._ledger.commit(work)

    def grants(self) -> list[Grant]:
        """Return the grants that were not revoked, oldest first. Some may have expired."""
        with self._ledger.read() as view:
            return [Grant.of(view, entry) for entry in read_facts(view, "principal", GrantEntry)]

    def grant(self, name: str) -> Grant | None:
        with self._ledger.read() as view:
            return grant_named(view, name)

    def revoke(self, name: str) -> None:
        require_name("a token", name)

        def work(transaction: Transaction) -> None:
            if not (grant := read_fact(transaction, f"principal/{name}", GrantEntry)):
                raise NotFoundError("no token has this name: see `quietus token list`")
            facts = [fact for fact in grant.sets if fact != _EVER_GRANTED]
            if grant.subject_prefix:
                transaction.vault.shred_locator(grant.subject_prefix)
            transaction.append("revocation", name=name, clears=facts)

        self._ledger.commit(work)

    def identify(self, token: str, store: str | None = None) -> str:
        """Return the name of the token's holder, who must have the role `read` at least, in this store."""
        if store is None:
            return self.authorize(token, Role.READ)
        grant = self.admit(token, Role.READ, honours=Limit.STORES)
        if grant.stores is not None and store not in grant.stores:
            self.note_refusal(grant, None)
            raise ForbiddenError(f"the token is limited to these stores: {', '.join(grant.stores)}")
        return grant.name

    def authorize(self, token: str | None, needed: Needed, route: str | None = None) -> str:
        """Return the holder's name. A token that is limited by store or by prefix is refused."""
        return self.admit(token, needed, route).name

    def admit(
        self, token: str | None, needed: Needed, route: str | None = None, honours: Limit = Limit.NONE
    ) -> Grant:
        """Return the token's grant, or record a refusal and raise. `route` is a template, never a path.

        The caller must keep to those of the grant's limits that it says it `honours`.
        """
        if not (grant := self._find(token)):
            self._denials.note(UnauthenticatedError.code, None, route)
            raise UnauthenticatedError(
                "the token is missing, unknown or revoked. `quietus token create` makes one"
            )
        if grant.expired:
            self._denials.note(UnauthenticatedError.code, grant.name, route)
            raise UnauthenticatedError("the token has expired. `quietus token create` makes another")
        try:
            if grant.subject_prefix == LOST_PREFIX:
                raise ForbiddenError("the ledger has lost this token's prefix: revoke it, and make another")
            grant.require(needed, honours)
        except ForbiddenError:
            self.note_refusal(grant, route)
            raise
        return grant

    def note_refusal(self, grant: Grant | None, route: str | None) -> None:
        self._denials.note(ForbiddenError.code, grant.name if grant else None, route)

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
        digest = self._digest(token)
        with self._ledger.read() as view:
            for fact in (f"{_PLAIN}/{digest}", f"{_LIMITED}/{digest}"):
                entry = (found := view.fact(fact)) and parse_entry(found)
                if isinstance(entry, GrantEntry) and fact in entry.sets:
                    return Grant.of(view, entry)
        return None

    def _grant(self, transaction: Transaction, grant: Grant, token: str) -> None:
        name = grant.name
        if transaction.fact(f"principal/{name}"):
            raise InvalidInputError(f"a token is already named {name}: revoke it, or choose another name")
        if grant.made_by and not ((maker := grant_named(transaction, grant.made_by)) and not maker.expired):
            raise NotFoundError("the maker must be named by a token in force: see `quietus token list`")
        plain = grant.role in _RANKED and not grant.limits and grant.expires is None
        facts = [f"{_PLAIN if plain else _LIMITED}/{self._digest(token)}", f"principal/{name}", _EVER_GRANTED]
        optional = ("stores", "expires", "made_by")
        fields = {each: value for each in optional if (value := getattr(grant, each)) is not None}
        if grant.subject_prefix is not None:
            fields["subject_prefix"] = _seal_prefix(transaction, grant.subject_prefix)
        transaction.append("grant", name=name, role=grant.role, sets=facts, **fields)

    def _digest(self, token: str) -> str:
        return self._ledger.lookup.digest("token", token).hex()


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


def _seal_prefix(transaction: Transaction, prefix: str) -> str:
    """Seal a prefix with a key of its own, and return the commitment, which also names it in the vault."""
    sealed = [secrets.token_hex(32), prefix]
    transaction.vault.put_sealed(commitment := _commitment(*sealed), _SEALED_PREFIX, sealed)
    return commitment


def _open_prefix(view: View, commitment: str | None) -> str | None:
    if commitment is None:
        return None
    sealed = view.vault.get_sealed(commitment, _SEALED_PREFIX)
    return str(sealed[1]) if sealed and _commitment(*sealed) == commitment else LOST_PREFIX


def _commitment(key: str, prefix: str) -> str:
    return f"P-{hmac.digest(key.encode(), prefix.encode(), 'sha256').hex()[:32]}"


def _store_names(stores: Iterable[str]) -> tuple[str, ...]:
    if isinstance(stores, str) or not (names := {require_name("a store", each) for each in stores}):
        raise InvalidInputError("stores is a list of at least one name")
    return tuple(sorted(names))


def _new_token() -> str:
    return f"quietus_{secrets.token_hex(32)}"
