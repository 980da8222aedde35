"""Whom a caller may reach, by the limits of their token. A door that honours a limit asks here.

Whatever cannot be shown to lie inside the prefix is outside it: a scope, a tag, an email that is still to
be looked up, a receipt whose ids are no longer known. A record that is outside is reported as missing.
"""

from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from .auth import ForbiddenError, Grant, Limit, Role
from .errors import NotFoundError
from .holds import Hold, Holds
from .log.entries import SubjectFieldsEntry, read_facts
from .receipts.receipt import Receipt
from .requests.desk import Desk
from .requests.model import Request, RequestKind, one_of
from .stores.governed import GovernedStore
from .stores.store_set import StoreSet
from .subjects import ScopeId, SubjectId, in_scope
from .validation import require_page


class Reach:
    def __init__(self, stores: StoreSet, grant: Grant | None, on_refusal: Callable[[], None]) -> None:
        """`grant` is None where no token is checked. `on_refusal` records a denial."""
        self._stores, self._on_refusal = stores, on_refusal
        self._grant = grant or Grant("", Role.ADMIN)
        self.name = grant.name if grant else None

    @property
    def is_admin(self) -> bool:
        return self._grant.role is Role.ADMIN

    @property
    def has_prefix(self) -> bool:
        return Limit.PREFIX in self._grant.limits

    @property
    def may_schedule(self) -> bool:
        """Whether the schedule may run what the caller submits. Otherwise the desk could erase anybody."""
        return self.is_admin and not self._grant.limits

    def refuse(self, why: str) -> NoReturn:
        self._on_refusal()
        raise ForbiddenError(why)

    def store(self, name: str | None) -> GovernedStore:
        """Return the store of this name. A token that has one store need not name it."""
        if (allowed := self._grant.stores) is not None:
            name = allowed[0] if name is None and len(allowed) == 1 else name
            if name not in allowed:
                self.refuse(f"name one of the stores that the token is limited to: {', '.join(allowed)}")
        return self._stores.choose(name)

    def stores(self, name: str | None) -> str | None:
        """Check an option that names one store, or that means every store if it is None."""
        return name if self._grant.stores is None else self.store(name).name

    def require_unlimited(self, **options: object) -> None:
        """Refuse a limited token any of these options, each of which can lead to other people."""
        if self._grant.limits and (given := [name for name, value in options.items() if value]):
            self.refuse(f"a limited token cannot use {' or '.join(given)}")

    def require_subject(self, subject_id: SubjectId | None, scope: str | None = None) -> None:
        """Refuse an id outside the prefix. The ledger is not read."""
        if self.has_prefix:
            self._require([] if subject_id is None else self._stores.ids(in_scope(subject_id, scope)))

    def require_person(
        self, subject_id: SubjectId | None, aliases: Iterable[SubjectId] = (), scope: str | None = None
    ) -> None:
        """Refuse a person who has any id outside the prefix, by these aliases or by an earlier erasure's."""
        self.require_subject(subject_id, scope)
        if self.has_prefix:
            self._require(self._stores.person(self._stores.ids(subject_id, aliases)).ids)

    def require_own_rows(self) -> None:
        """Refuse work on all of a person's data, if a store files some of that under other users."""
        if self.has_prefix:
            with self._stores.ledger.read() as view:
                settings = read_facts(view, "subject_fields", SubjectFieldsEntry)
            if any(each.fields for each in settings):
                self.refuse("with subject_fields this reaches other users' rows, and the token has a prefix")

    def require_submission(
        self, subject_id: SubjectId | None, kind: str, scope: str | None, email: str | None
    ) -> None:
        if self.has_prefix:
            self.require_unlimited(email=email is not None)
            if one_of(RequestKind, "kind", kind) is RequestKind.MENTIONS:
                self.refuse("a mentions request is about other people's data, and the token has a prefix")
            self.require_person(subject_id, scope=scope)

    def sees_receipt(self, receipt: Receipt) -> bool:
        return not (self.has_prefix and receipt.scope) and self._has([each.id for each in receipt.ids])

    def sees_request(self, request: Request) -> bool:
        return self._has(request.subjects)

    def sees_hold(self, hold: Hold) -> bool:
        return self._has([None if hold.scope else hold.subject_id])

    def receipt(self, found: Receipt) -> Receipt:
        if not self.sees_receipt(found):
            self._hide("the ledger has no receipt with this id")
        return found

    def request(self, found: Request) -> Request:
        if not self.sees_request(found):
            self._hide("the register has no request with this reference")
        return found

    def require_hold(self, holds: Holds, hold_id: str) -> None:
        if self.has_prefix:
            seen = {each.id.lower() for each in holds.list() if self.sees_hold(each)}
            if hold_id.strip().lower() not in seen:
                self._hide("no hold with this id stands")
            starts, desk = holds.release(hold_id, dry_run=True).starts or (), Desk(self._stores)
            if not all(self.sees_request(desk.get(e.name or "")) for e in starts if e.kind == "request"):
                self.refuse("this hold keeps a request waiting that is also for an id outside the prefix")

    def requests(
        self, desk: Desk, offset: int = 0, limit: int | None = None, **filters: Any
    ) -> list[Request]:
        """Return what `desk.list` does. Pages are cut from the requests that the caller sees."""
        if not self.has_prefix:
            return desk.list(**filters, offset=offset, limit=limit)
        require_page(offset, limit)
        return list(filter(self.sees_request, desk.list(**filters)))[offset:][:limit]

    def count_requests(self, desk: Desk, **filters: Any) -> int:
        return len(self.requests(desk, **filters)) if self.has_prefix else desk.count(**filters)

    def _has(self, ids: Iterable[str | None]) -> bool:
        """Whether there are ids, and each has the prefix, as given and as every store spells it."""
        if (prefix := self._grant.subject_prefix) is None:
            return True
        spellings = []
        for each in ids:
            if each is None or isinstance(each, ScopeId):
                return False
            spellings += [each, *(governed.store.normalize_subject(each) for governed in self._stores)]
        return bool(spellings) and all(each.startswith(prefix) for each in spellings)

    def _require(self, ids: Iterable[str]) -> None:
        if not self._has(ids):
            self.refuse("the token is limited to people whose every id has its prefix")

    def _hide(self, as_missing: str) -> NoReturn:
        self._on_refusal()
        raise NotFoundError(as_missing)
