"""An erasure waits for the same person's access or reads request that was received no later.

Otherwise it would empty that request's answer.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from ...ledger import QuietusError
from ..log.entries import RequestEntry, read_facts
from ..stores.person import Person
from ..stores.store_set import StoreSet
from .kinds.documents import has_read_log
from .model import Request, RequestKind, Resolver
from .register import Register

_ANYONE = "anyone"


class OwedDocuments:
    """The open requests for a document, for one run."""

    def __init__(self, stores: StoreSet, register: Register, resolver: Resolver | None) -> None:
        self._stores, self._register, self._resolver = stores, register, resolver
        self._has_read_log = has_read_log(stores.ledger)

    def before(self, erasure: Request, touched: Iterable[str] = ()) -> Request | None:
        """Return a request that this erasure must wait for. `touched` are the users in its scope."""
        register, marks = self._register, list(self._marks(erasure))
        marks += Person.named(register.ledger, self._stores, list(touched)).refs
        keys = {key for mark in (*marks, _ANYONE) for key in self._by_mark.get(mark, ())}
        with register.ledger.read() as view:  # It may have come in since the run began.
            keys |= {e.request for mark in marks for e in read_facts(view, f"asked/{mark}", RequestEntry)}
            entries = filter(None, (register.entry(view, key) for key in sorted(keys)))
            owed = (e for e in entries if self._is_owed(e) and e.received <= erasure.received.isoformat())
            return next((register.request(view, each) for each in owed), None)

    @cached_property
    def _by_mark(self) -> dict[str, set[str]]:
        """The requests' keys, by each reference to an id or an email of their person's."""
        register, keys = self._register, defaultdict[str, set[str]](set)
        for entry, request in register.each([*filter(self._is_owed, register.entries())], register.request):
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
        yield from self._stores.person([*request.subjects, *request.email_as_ids]).refs
        if email := request.email_to_look_up:
            yield self._register.email_key(email)

    def _is_owed(self, entry: RequestEntry) -> bool:
        """If no read was ever logged, an erasure takes nothing from the answer about them."""
        is_reads = entry.kind == RequestKind.READS and self._has_read_log
        return (entry.kind == RequestKind.ACCESS or is_reads) and not entry.closed
