"""The pages for requests: listing them, entering one, and acting on one."""

import secrets
from collections.abc import Callable
from datetime import date
from typing import Any

from fastapi import Response

from ...governance import InvalidInputError
from ...governance.config.deployment import configured_resolver
from ...governance.fides.halts import Halts
from ...governance.requests.desk import Desk
from ...governance.requests.intake.dates import read_date
from ...governance.requests.model import WAITING, Request, RequestKind, RequestStatus
from ...governance.requests.processing import Answer
from ..api.request_batch import batch_of
from .pages import Pages, Visit, redirect
from .paging import Paging
from .words import OBSTACLES

_FILTERS = ("status", "kind", "received_from", "received_to", "overdue")
_GROUPS = {"waiting": WAITING, "closed": [each for each in RequestStatus if each.closed], "all": None}

pages = Pages()


def chosen(visit: Visit) -> dict[str, str]:
    """Return the filters of the list, as its form and its links have them."""
    return {"status": "waiting"} | {name: visit.text(name) for name in _FILTERS if visit.text(name)}


def filters(visit: Visit) -> dict[str, Any]:
    """Return those filters as `Desk.list` takes them."""
    status = chosen(visit)["status"]
    return {
        "status": _GROUPS.get(status, status),
        "kind": visit.text("kind") or None,
        "received_from": _day(visit, "received_from"),
        "received_to": _day(visit, "received_to"),
        "overdue": True if visit.text("overdue") else None,
    }


@pages.get("/requests")
def requests(visit: Visit) -> Response:
    desk, wanted = visit.governor.requests, filters(visit)
    paging = Paging.of(visit, desk.count(**wanted))
    rows = desk.list(**wanted, offset=paging.offset, limit=paging.size)
    batch = batch_of(visit.governor, visit.config).progress()
    return visit.show(
        "requests", batch=batch, rows=rows, paging=paging, chosen=chosen(visit), all_statuses=RequestStatus
    )


@pages.get("/request/new")
def new_form(visit: Visit) -> Response:
    # The form brings its own reference, so that sending it twice enters one request.
    today = date.today()
    return visit.show(
        "request_new", today=today, reference=f"R-{today:%Y%m%d}-{secrets.token_hex(2).upper()}"
    )


@pages.post("/request/new", form="/request/new")
def enter(visit: Visit) -> Response:
    entered = visit.governor.requests.submit(
        visit.text("reference"),
        visit.text("subject_id").strip() or None,
        email=visit.text("email").strip() or None,
        name=visit.text("name").strip() or None,
        received=_day(visit, "received"),
        kind=visit.text("kind"),
        regulation=visit.text("regulation"),
        scope=_scope(visit),
    )
    return redirect("/request", reference=entered.reference)


@pages.get("/request")
def request(visit: Visit) -> Response:
    governor = visit.governor
    shown = governor.requests.get(visit.text("reference"))
    receipts = [governor.receipt(each) for each in reversed(shown.receipts)]
    latest = governor.receipts(shown.subject_id)[-1:] if shown.subject_id and receipts else []
    later = next((each for each in latest if each not in receipts), None)
    history = governor.requests.history(shown.reference)
    fides = Halts(governor.ledger).get(shown.reference)
    return visit.show("request", request=shown, receipts=receipts, later=later, history=history, fides=fides)


@pages.get("/request/preview")
def preview(visit: Visit) -> Response:
    if not (answer := _run(visit, dry_run=True)):
        return redirect("/request", reference=visit.text("reference"))
    saved_ids = visit.governor.requests.get(answer.request.reference).subject_ids
    return visit.show("request_preview", request=answer.request, answer=answer, saved_ids=saved_ids)


@pages.post("/request/run", form="/request")
def run(visit: Visit) -> Response:
    reference = visit.text("reference")
    answer = _run(visit, expected={reference: visit.text("confirmation")})
    if not (answer and answer.obstacle) or str(len(answer.request.receipts)) != visit.text("receipts"):
        return redirect("/request", reference=reference)  # This click, or the one before it, has run it.
    verb = "erased" if answer.request.kind.erases_all else "changed"
    return visit.go(
        "/request", reference=reference, notice=f"Nothing was {verb}. {OBSTACLES[answer.obstacle]}"
    )


def _decision(path: str, decide: Callable[[Desk, str, Visit], object]) -> None:
    def page(visit: Visit) -> Response:
        decide(visit.governor.requests, visit.text("reference"), visit)
        return redirect("/request", reference=visit.text("reference"))

    pages.post(f"/request/{path}", form="/request")(page)


def _correct(desk: Desk, reference: str, visit: Visit) -> Request:
    received, regulation = _day(visit, "received"), visit.text("regulation")
    kind, scope = visit.text("kind"), _scope(visit)
    return desk.correct(reference, received=received, kind=kind, regulation=regulation, scope=scope)


_decision("resolve", lambda desk, name, visit: desk.resolve(name, *visit.lines("subject_ids")))
_decision("extend", lambda desk, name, visit: desk.extend(name, reason=visit.text("reason")))
_decision("withdraw", lambda desk, name, visit: desk.withdraw(name, reason=visit.text("withdrawal")))
_decision("refuse", lambda desk, name, visit: desk.refuse(name, reason=visit.text("ground")))
_decision("reopen", lambda desk, name, visit: desk.reopen(name, reason=visit.text("reason")))
_decision("close", lambda desk, name, visit: desk.close_unmatched(name))
_decision("correct", _correct)
_decision(
    "fides", lambda _, name, visit: Halts(visit.governor.ledger).waive(name, reason=visit.text("waiver"))
)


def _run(visit: Visit, **options: Any) -> Answer | None:
    """Preview or run the form's request. Return None if it is closed."""
    desk, resolver = visit.governor.requests, configured_resolver(visit.config)
    return next(desk.run([visit.text("reference")], resolver=resolver, **options), None)


def _scope(visit: Visit) -> str | None:
    """Return the form's scope. Its field is hidden for the other kinds, and may hold an earlier choice."""
    if visit.text("kind") != RequestKind.SCOPE:
        return None
    if not visit.scope:
        raise InvalidInputError("say whether the id is of a session, an agent, an app or an organisation")
    return visit.scope


def _day(visit: Visit, name: str) -> date | None:
    return read_date(visit.text(name), None) if visit.text(name) else None
