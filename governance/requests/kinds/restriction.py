"""Restricting a request's person. The request is done once every process obeys."""

from dataclasses import replace

from ...errors import InvalidInputError
from ...restriction.orders import restrict
from ...restriction.watch import wait_until_obeyed
from ...stores.store_set import StoreSet
from ..answers import Answer, Obstacle
from ..model import RequestStatus
from .receipts import signed

_REASON = "the person asked for it"
"""Without the reference, which the restriction may outlive."""


def place_restriction(stores: StoreSet, found: Answer, since: int) -> Answer:
    """`since` is the log index from which what was done counts for the request."""
    request, refs = found.request, stores.person(found.request.subject_ids).refs
    with stores.ledger.read() as view:
        trail = view.trail(refs, since)
    placed = (each for each in trail if each.type == "restriction")
    if any(each.get("request", {}).get("key") == request.key for each in placed):
        wait_until_obeyed(stores.ledger)  # The run that placed it was killed, perhaps while it waited.
    else:
        named = {name: value for name, value in signed(request)["request"].items() if name != "reference"}
        try:
            restrict(stores, request.subject_ids, _REASON, extra={"request": named})
        except InvalidInputError as error:
            return found.stopped_by(Obstacle.UNSUPPORTED, error)
    return replace(found, request=replace(request, status=RequestStatus.DONE))
