"""The page of what waits for a second person, and their decision on one of those."""

from fastapi import Response

from ....governance import Receipt
from ....governance.requests.answers import Answer
from ..pages import Pages, Visit, redirect
from ..words import plain

_PAGE = 100

pages = Pages()


@pages.get("/approvals")
def waiting(visit: Visit) -> Response:
    approvals = visit.governor.approvals
    offset = int(text) if (text := visit.text("from")).isdecimal() and len(text) < 9 else 0
    found = approvals.list(offset=offset, limit=_PAGE + 1)
    more = offset + _PAGE if found[_PAGE:] else None
    return visit.show("rights/approvals", waiting=found[:_PAGE], more=more, required=approvals.required)


@pages.get("/approval")
def preview(visit: Visit) -> Response:
    if visit.problem:  # A refused decision may have ended it.
        return waiting(visit)
    approvals, name = visit.governor.approvals, visit.text("id")
    return visit.show("rights/approval", asking=approvals.get(name), bar=approvals.bar(name))


@pages.post("/approval/approve", form="/approval")
def approve(visit: Visit) -> Response:
    done = visit.governor.approvals.approve(visit.text("id"))
    if isinstance(done.result, Receipt):
        return redirect("/receipt", id=done.result.certificate.certificate_id)
    if isinstance(done.result, Answer):
        return redirect("/request", reference=done.result.request.reference)
    outcome = f"It fell short. {plain(done.problem)}" if done.problem else "It is done."
    return visit.go("/approvals", notice=f"You approved {done.id}. {outcome}")


@pages.post("/approval/decline", form="/approval")
def decline(visit: Visit) -> Response:
    visit.governor.approvals.decline(visit.text("id"))
    return visit.go("/approvals", notice="Declined. Nothing was changed.")
