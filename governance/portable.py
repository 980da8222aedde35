"""The add and the search that work alike on every store, for doors that hold no client of their own."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ..adapters.calls import Call, Effect, error_class
from ..adapters.methods import content
from ..adapters.store import UnsupportedStore
from ..ledger import QuietusError
from .errors import InvalidInputError, StoreFailedError, UnsupportedStoreError
from .gate.intents import Write, admit
from .stores import GovernedStore
from .subjects import subject_text


def chosen(stores: Mapping[str, GovernedStore], name: str | None) -> GovernedStore:
    """A name is needed only if there are several."""
    if name is None and len(stores) == 1:
        [name] = stores
    if name is None or name not in stores:
        raise InvalidInputError(f"store must name a configured store: {', '.join(stores) or 'there is none'}")
    return stores[name]


def adding(governed: GovernedStore, text: Any, subject_id: object) -> Call:
    return Call(
        "add",
        Effect.WRITE,
        (governed.store.normalize_subject(subject_text(subject_id)),),
        content=content({"text": text}),
    )


def add(
    governed: GovernedStore,
    text: Any,
    subject_id: object,
    actor: str | None = None,
    send: Callable[[Any, str], Any] | None = None,
) -> tuple[Any, Write]:
    store, call = governed.store, adding(governed, text, subject_id)
    write = admit(governed, call, actor)
    with as_store_failure(governed):
        try:
            answer = store.resolve((send or store.add)(text, call.subjects[0]))
        except BaseException as error:
            write.settle(store.failure(call, error))
            raise
    write.settle(store.outcome(call, answer))
    return answer, write


def search(governed: GovernedStore, query: Any, subject_id: object) -> Any:
    store, subject = governed.store, subject_text(subject_id)
    with as_store_failure(governed):
        return store.resolve(store.search(query, store.normalize_subject(subject)))


@contextmanager
def as_store_failure(governed: GovernedStore) -> Iterator[None]:
    try:
        yield
    except QuietusError:
        raise
    except UnsupportedStore as error:
        raise UnsupportedStoreError(f"the store {governed.name} cannot do that: {error}") from None
    except Exception as error:
        raise StoreFailedError(f"the store {governed.name} failed: {error_class(error)}") from error
