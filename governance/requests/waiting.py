"""An erasure waits for the same person's access request that was received no later, or it would empty it."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from ...ledger import QuietusError
from ..log.entries import RequestEntry, read_facts
from ..stores.store_set import StoreSet
from .model import Request, RequestKind, Resolver
from .register import Register

_ANYONE = "anyone"


class AccessRequests:
    """The open access requests, for one run."""

    def __init__(self, stores: StoreSet, register: Register, resolver: Resolver | None) -> None:
        self._stores, self._register, self._resolver = stores, register, resolver

    def before(self, erasure: Request) -> Request | None:
        """Return an access request that this erasure must wait for."""
        register, marks = self._register, list(self._marks(erasure))
        keys = {key for mark in (*marks, _ANYONE) for key in self._by_mark.get(mark, ())}
        with register.ledger.read() as view:  # It may have come in since the run began.
            keys |= {e.request for mark in marks for e in read_facts(view, f"asked/{mark}", RequestEntry)}
            entries = filter(None, (register.entry(view, key) for key in sorted(keys)))
            owed = (e for e in entries if _is_open_access(e) and e.received <= erasure.received.isoformat())
            return next((register.request(view, each) for each in owed), None)

    @cached_property
    def _by_mark(self) -> dict[str, set[str]]:
        """The requests' keys, by each reference to an id or an email of their person's."""
        register, keys = self._register, defaultdict[str, set[str]](set)
        for entry, request in register.each([*filter(_is_open_access, register.entries())], register.request):
            marks = list(self._marks(request))
            if self._resolver and request.email and not entry.has_fixed_ids:
                try:
                    marks += self._stores.person(self._resolver(request.email.casefold())).refs
                except QuietusError:
                    marks.append(_ANYONE)
            for mark in marks:
                keys[mark].add(entry.request)
        return keys

    def _marks(self, request: Request) -> Iterator[str]:
        yield from self._stores.person([*request.subject_ids, *request.email_as_ids]).refs
        if request.email:
            yield self._register.email_key(request.email)


def _is_open_access(entry: RequestEntry) -> bool:
    return entry.kind == RequestKind.ACCESS and not entry.closed
