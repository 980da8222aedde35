"""The one way that an application's read takes from every door: past the restrictions, into the read log.

While nothing is restricted, a read looks at the clock before and after its call, and at nothing else.
Quietus's own reads, for an export, an erasure or a correction, do not come this way.
"""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from ...adapters.calls import Call
from ...adapters.rows import returned
from ...adapters.store import Store
from ..gate.restricted import last_admitted_under
from ..stores.governed import GovernedStore
from ..stores.store_set import StoreSet
from .screen import Screen
from .watch import Fallback, Known, Watch

T = TypeVar("T")
Send = Callable[[Store], Any]
"""Makes the read on the store that it is given."""


class ReadPath:
    def __init__(self, stores: StoreSet, name: str | None = None) -> None:
        """A name is needed only if there are several stores."""
        self._stores, self._name = stores, name or next(iter(stores.adapters))
        self._store = stores.adapters[self._name]
        self._watch = Watch.of(stores.ledger) if stores.is_open else None
        self._fallback = None if self._watch else Fallback(stores.location)

    @property
    def is_logged(self) -> bool:
        return self._stores.read_log is not None

    def start(self) -> None:
        """Begin to follow the restrictions now, so that they are known if the ledger goes down."""
        if self._stores.is_open:
            self._watch = self._watch or Watch.of(self._stores.ledger)
            self._watch.keep_for(self._stores)

    def if_fresh(self) -> Known | None:
        return self._watch.if_fresh() if self._watch else None

    def now(self) -> Known:
        if known := self.if_fresh():
            return known
        self.start()
        if self._watch:
            return self._watch.now()
        assert self._fallback
        return self._fallback.best()

    async def anow(self) -> Known:
        return self.if_fresh() or await self.off_loop(self.now)

    async def off_loop(self, work: Callable[[], T]) -> T:
        self._stores.adopt_loop()
        return await self._stores.threads.calls.run(work)

    def screen(self, known: Known, store: Store | None = None) -> Screen:
        return Screen(known, store or self._store, partial(self._stores.choose, self._name))

    def read(self, send: Send, describe: Callable[[], Call], actor: str | None = None) -> Any:
        """Make a read. If a restriction has begun by the time that it ends, that is obeyed too."""
        before = self.now()
        answer = send(self._seen(before))
        if type(answer) is not dict and inspect.isawaitable(answer):
            return self._afinish(answer, before, send, describe, actor)
        if (known := self.now()).restricted.anything:
            if not self._store.screens:
                answer = self.screen(known).sifted(describe(), answer)
            elif known.restricted.change != before.restricted.change:
                return self.read(send, describe, actor)
        return self._logged(describe, answer, actor)

    async def aread(self, send: Send, describe: Callable[[], Call], actor: str | None = None) -> Any:
        """`read`, without blocking the loop."""
        before = await self.anow()
        return await self._afinish(send(self._seen(before)), before, send, describe, actor)

    def sifted(self, call: Call, answer: Any) -> Any:
        """Return the answer of a call that is not known to be a read, without what is restricted."""
        if inspect.isawaitable(answer):
            return self._sift_later(call, answer) if inspect.iscoroutine(answer) else answer
        known = self.now()
        return self.screen(known).sifted(call, answer) if known.restricted.anything else answer

    async def asifted(self, call: Call, answer: Any) -> Any:
        if not (known := await self.anow()).restricted.anything:
            return answer
        return await self.off_loop(partial(self.screen(known).sifted, call, answer))

    def log(self, call: Call, answer: Any, actor: str | None) -> None:
        if read_log := self._stores.read_log:
            store = self._store
            rows = returned(answer, store.owner_fields, tuple(store.subject_fields))
            if not call.subjects:  # The messages of a thread name nobody, but the ledger knows whose it is.
                rows += [(each.id, ()) for each in call.objects if each.kind != "memory"]
            read_log.record(self._name, call.subjects, rows, actor)

    def _logged(self, describe: Callable[[], Call], answer: Any, actor: str | None) -> Any:
        if self._stores.read_log is None:
            return answer
        if type(answer) is not dict and isinstance(answer, Iterator):
            return iter(self._logged(describe, list(answer), actor))
        self.log(describe(), answer, actor)
        return answer

    def _seen(self, known: Known) -> Store:
        store = self._store
        return store.screened(self.screen(known)) if known.restricted.anything else store

    async def _afinish(
        self,
        pending: Awaitable[Any],
        before: Known,
        send: Send,
        describe: Callable[[], Call],
        actor: str | None,
    ) -> Any:
        answer = await pending
        if (known := await self.anow()).restricted.anything:
            if not self._store.screens:
                answer = await self.off_loop(partial(self.screen(known).sifted, describe(), answer))
            elif known.restricted.change != before.restricted.change:
                return await self.aread(send, describe, actor)
        return self._logged(describe, answer, actor)

    async def _sift_later(self, call: Call, pending: Awaitable[Any]) -> Any:
        return await self.asifted(call, await pending)


def for_adding(governed: GovernedStore) -> Store:
    """Return the store on which to make an add that has just been admitted, with its prompts screened."""
    store, restricted = governed.store, last_admitted_under(governed.ledger)
    if restricted.anything and store.screens_adds:
        return store.screened(Screen(Known(restricted, governed.ledger.lookup), store, lambda: governed))
    return store
