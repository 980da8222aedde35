"""The add and the search that work alike on every store, for doors that hold no client of their own."""

from collections.abc import Callable
from typing import Any

from ..adapters.calls import Call, Effect, Status
from ..adapters.methods import content
from .errors import SubjectForgottenError
from .gate.intents import admit
from .stores.governed import GovernedStore
from .subjects import subject_text


def add_call(governed: GovernedStore, text: Any, subject_id: object) -> Call:
    subject = governed.store.normalize_subject(subject_text(subject_id, [governed.store]))
    return Call("add", Effect.WRITE, (subject,), content=content({"text": text}))


def add(
    governed: GovernedStore,
    text: Any,
    subject_id: object,
    actor: str | None = None,
    send: Callable[[Any, str], Any] | None = None,
) -> Any:
    """Record an add, send it with `send` or else the store's `add`, and return the store's answer."""
    store, call = governed.store, add_call(governed, text, subject_id)
    write = admit(governed, call, actor)
    with governed.reporting_failures():
        return write.send(lambda: store.resolve((send or store.add)(text, call.subjects[0])))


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
    store, subject = governed.store, subject_text(subject_id, [governed.store])
    with governed.reporting_failures():
        return store.resolve(store.search(query, store.normalize_subject(subject)))
