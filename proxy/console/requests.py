"""The pages for requests: listing them, uploading more, and acting on one."""

from math import ceil

from fastapi import Response

from ...governance.config.deployment import configured_resolver
from ...governance.requests.desk import RequestConflictError
from ...governance.requests.model import RequestKind
from ...governance.requests.processing import Answer
from .pages import Pages, Visit, download, redirect

PAGE_SIZE = 50

pages = Pages()


@pages.get("/requests")
def requests(visit: Visit) -> Response:
    everything = visit.governor.requests.list()
    waiting = [each for each in everything if not each.status.closed]
    groups = {
        "open": waiting,
        "overdue": [each for each in waiting if each.overdue],
        "closed": [each for each in everything if each.status.closed],
        "all": everything,
    }
    group = visit.text("show") if visit.text("show") in groups else "open"
    last, asked = max(1, ceil(len(groups[group]) / PAGE_SIZE)), visit.text("page")[:9]
    page = min(max(1, int(asked)), last) if asked.isdecimal() else 1
    rows = groups[group][(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
    return visit.show("requests", groups=groups, group=group, rows=rows, page=page, last=last)


@pages.get("/request")
def request(visit: Visit) -> Response:
    return _show(visit)


def _show(visit: Visit, answer: Answer | None = None, *, dry_run: bool = False) -> Response:
    shown = answer.request if answer else visit.governor.requests.get(visit.text("reference"))
    receipts = [visit.governor.receipt(each) for each in reversed(shown.receipts)]
    return visit.show("request", request=shown, receipts=receipts, answer=answer, dry_run=dry_run)


@pages.post("/request/preview", form="/request")
def preview(visit: Visit) -> Response:
    return _show(visit, _run(visit, dry_run=True), dry_run=True)


@pages.post("/request/run", form="/request")
def run(visit: Visit) -> Response:
    answer = _run(visit, dry_run=False)
    if answer.export and answer.request.status.closed:
        return download(f"{answer.request.reference}-export.json", answer.export.to_json())
    return _show(visit, answer) if answer.problem else _back(visit)


@pages.post("/request/export", form="/request")
def export_again(visit: Visit) -> Response:
    asked = visit.governor.requests.get(visit.text("reference"))
    if asked.kind is not RequestKind.ACCESS or not asked.subject_ids:
        raise RequestConflictError("only an access request that still names its subject has an export")
    first, *aliases = asked.subject_ids
    return download(f"{asked.reference}-export.json", visit.governor.export(first, aliases=aliases).to_json())


@pages.post("/request/resolve", form="/request")
def resolve(visit: Visit) -> Response:
    visit.governor.requests.resolve(visit.text("reference"), *visit.lines("subject_ids"))
    return _back(visit)


@pages.post("/request/extend", form="/request")
def extend(visit: Visit) -> Response:
    visit.governor.requests.extend(visit.text("reference"), reason=visit.text("reason"))
    return _back(visit)


@pages.post("/request/close", form="/request")
def close(visit: Visit) -> Response:
    visit.governor.requests.close_unmatched(visit.text("reference"))
    return _back(visit)


def _run(visit: Visit, *, dry_run: bool) -> Answer:
    """Run the form's request. An export counts as delivered, because this response carries it."""
    resolver = configured_resolver(visit.request.app.state.settings.config)
    for answer in visit.governor.requests.run(
        [visit.text("reference")], resolver=resolver, dry_run=dry_run, deliver=lambda _: None
    ):
        return answer
    raise RequestConflictError("this request is closed")


def _back(visit: Visit) -> Response:
    return redirect("/request", reference=visit.text("reference"))
