"""A request's erasure, where it takes two people. All who shaped the request count as having asked."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ....ledger.transaction import View
from ...actor import actor_fields
from ...erasure.preview import shown_to_approver
from ...errors import ManifestChangedError
from ...state.pending import DECLINED, Shown, ask, askings_about, has_lapsed
from ...stores.person import Person
from ...stores.store_set import StoreSet
from ...two_people import SCHEDULE, is_schedule
from ..answers import Answer
from ..model import Request, Step
from ..register import Register

ACTION = "request"
_SHAPING = (Step.ENTERED, Step.LOOKED_UP, Step.RESOLVED, Step.CORRECTED, Step.REOPENED, Step.CHANGED)
_terms: ContextVar[Any] = ContextVar("quietus_approved_terms")


@contextmanager
def as_approved(terms: Any) -> Iterator[None]:
    """Begin a request's erasure only if its ids and its data are what the approver saw."""
    before = _terms.set(terms)
    try:
        yield
    finally:
        _terms.reset(before)


def approved_manifest(person: Person) -> str | None:
    """Return the manifest that an approver saw, if this runs for one. Raise if they saw other ids."""
    if terms := _terms.get(None):
        if terms["refs"] != sorted(person.refs):
            raise ManifestChangedError("the request is no longer about the ids that were approved")
        return str(terms["manifest"])
    return None


def shown_of(stores: StoreSet, found: Answer) -> Shown:
    assert found.preview
    return shown_to_approver(stores.ledger, stores.person(found.request.subjects), found.preview)


def hands_in(stores: StoreSet, request: Request, steps: tuple[Step, ...] = _SHAPING) -> list[str]:
    """Return the principals who entered the request or said whom or what it is about, oldest first."""
    register = Register(stores.ledger)
    with stores.ledger.read() as view:
        entry = register.entry(view, request.key)
        history = register.history(view, entry) if entry else []
    return [each.actor for each in history if each.actor and each.step in steps]


def is_left_to_schedule_with_keys(stores: StoreSet, request: Request) -> bool:
    """Whether the schedule runs this for the holder of the ledger's keys, and for no token."""
    if not request.scheduled or not is_schedule() or hands_in(stores, request):
        return False
    with stores.ledger.read() as view:
        trail = view.trail([request.key])
    entered = [each for each in trail if each.type == "request" and each.get("step") == Step.ENTERED]
    return bool(entered and entered[-1].get("alone"))


def ask_for(stores: StoreSet, found: Answer) -> str:
    """Put the erasure to a second person, and return the asking's id."""
    request, actor = found.request, actor_fields().get("actor")
    askers = hands_in(stores, request)
    if is_schedule():  # It only goes on with what somebody has asked for.
        askers += hands_in(stores, request, (Step.RUN,))
        askers = sorted(askers, key=lambda each: each != SCHEDULE) or [SCHEDULE]  # It is never the chief.
    else:
        askers = [*askers, actor] if actor else []
    arguments = {"type": ACTION, "reference": request.reference}
    return ask(stores.ledger, ACTION, arguments, shown_of(stores, found), request=request.key, askers=askers)


def is_with_an_approver(view: View, key: str) -> bool:
    """Whether the request waits for a second person, or was declined by one and not asked for since."""
    return bool(view.fact(f"{DECLINED}/{key}")) or not all(map(has_lapsed, askings_about(view, key)))
