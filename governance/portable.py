"""The add and the search that work alike on every store, for doors that hold no client of their own."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..adapters.calls import Call, Effect, Status
from ..adapters.methods import content
from ..adapters.store import Store
from .errors import SubjectForgottenError
from .gate.intents import admit
from .restriction.read_path import ReadPath, for_adding
from .stores.governed import GovernedStore
from .stores.store_set import StoreSet
from .subjects import subject_text


def add_call(
    governed: GovernedStore, text: Any, subject_id: object, options: Mapping[str, Any] | None = None
) -> Call:
    subject, scopes = _subject(governed, subject_id), governed.store.scopes_of_add(options or {})
    return Call("add", Effect.WRITE, (subject,), content=content({"text": text}), scopes=scopes)


def add(
    governed: GovernedStore,
    text: Any,
    subject_id: object,
    actor: str | None = None,
    send: Callable[[Any, str], Any] | None = None,
) -> Any:
    """Record an add, send it with `send` or else the store's `add`, and return the store's answer."""
    store, call = governed.store, add_call(governed, text, subject_id)
    write = admit(governed, call, actor, is_use=True)
    with governed.reporting_failures():
        return write.send(lambda: store.resolve((send or for_adding(governed).add)(text, call.subjects[0])))


def fence_problem(governed: GovernedStore, call: Call | None) -> str | None:
    """Put to the gate the client's own add for a subject who is now erased. Return why it was let through."""
    if call is None:
        return None
    try:
        admit(governed, call).abandon(Status.REJECTED)
    except SubjectForgottenError:
        return None
    return "the fence does not stop an erased subject's add: the Adapter's `subject` does not find their id"


def search(governed: GovernedStore, query: Any, subject_id: object) -> Any:
    """Search for Quietus's own purposes. It sees what is restricted, and is not in the read log."""
    store, subject = governed.store, _subject(governed, subject_id)
    with governed.reporting_failures():
        return store.resolve(store.search(query, subject))


def search_call(subject: str) -> Call:
    return Call("search", Effect.READ, (subject,))


def search_for_use(
    stores: StoreSet, governed: GovernedStore, query: Any, subject_id: object, actor: str | None
) -> Any:
    """Search for an application, through the read path."""
    subject = _subject(governed, subject_id)
    with governed.reporting_failures():
        return ReadPath(stores, governed.name).read(
            lambda store: store.resolve(store.search(query, subject)), lambda: search_call(subject), actor
        )


@dataclass(frozen=True)
class OnLoop:
    """`add` and `search` for a door that sends the store's requests from its own event loop."""

    governed: GovernedStore
    sender: Store
    """A copy of the store whose `add` and `search` return awaitables."""
    on_thread: Callable[..., Awaitable[Any]]

    async def add(self, text: Any, subject_id: object, actor: str | None) -> Any:
        call = add_call(self.governed, text, subject_id)
        write = await self.on_thread(partial(admit, is_use=True), self.governed, call, actor)
        with self.governed.reporting_failures():
            return await write.asend_request(lambda: self.sender.add(text, call.subjects[0]))

    async def search(self, stores: StoreSet, query: Any, subject_id: object, actor: str | None) -> Any:
        subject = _subject(self.governed, subject_id)
        with self.governed.reporting_failures():
            return await ReadPath(stores, self.governed.name).aread(
                lambda _: self.sender.search(query, subject), lambda: search_call(subject), actor
            )


def _subject(governed: GovernedStore, subject_id: object) -> str:
    return governed.store.normalize_subject(subject_text(subject_id, [governed.store]))
