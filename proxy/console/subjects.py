"""The pages about one person: timeline, erasure and holds. Ids travel in forms, never in a URL."""

from contextlib import suppress

from fastapi import Response

from ...governance import InvalidInputError
from ...governance.errors import NotFoundError
from ...governance.holds import NOBODY_FOUND, Hold
from .pages import Pages, Visit, redirect

pages = Pages()


@pages.get("/erase")
def erase_form(visit: Visit) -> Response:
    return visit.show("erase", preview=None)


@pages.post("/erase/preview", form="/erase")
def preview(visit: Visit) -> Response:
    found = visit.governor.forget(visit.text("subject_id"), aliases=visit.lines("aliases"), dry_run=True)
    return visit.show("erase", preview=found)


@pages.post("/erase", form="/erase")
def erase(visit: Visit) -> Response:
    if not (manifest := visit.text("manifest")):
        raise InvalidInputError("preview the erasure first")
    receipt = visit.governor.forget(
        visit.text("subject_id"),
        aliases=visit.lines("aliases"),
        requested_by=visit.actor or "console",
        expected_manifest=manifest,
        derived=bool(visit.text("derived")),
    )
    return redirect("/receipt", id=receipt.certificate.certificate_id)


@pages.get("/timeline")
def timeline_form(visit: Visit) -> Response:
    return visit.show("timeline", events=None)


@pages.post("/timeline", form="/timeline")
def timeline(visit: Visit) -> Response:
    events = visit.governor.timeline(visit.text("subject_id"))
    receipts = {
        each.id: visit.governor.receipt(each.id) for each in events if each.type == "receipt" and each.id
    }
    return visit.show("timeline", events=events, receipts=receipts)


@pages.get("/holds")
def holds(visit: Visit) -> Response:
    return _holds_page(visit)


def _holds_page(visit: Visit, *, warning: str | None = None, released: Hold | None = None) -> Response:
    keeper, standing = visit.governor.holds, []
    for hold in keeper.list():
        with suppress(NotFoundError):  # Released a moment ago.
            standing.append(keeper.release(hold.id, dry_run=True))
    return visit.show("holds", holds=standing, warning=warning, released=released)


@pages.post("/holds", form="/holds")
def place_hold(visit: Visit) -> Response:
    subject, tag = visit.text("subject_id") or None, visit.text("tag") or None
    hold = visit.governor.holds.add(subject, tag=tag, reason=visit.text("reason"))
    return _holds_page(visit, warning=NOBODY_FOUND) if hold.data_found is False else redirect("/holds")


@pages.post("/holds/release", form="/holds")
def release_hold(visit: Visit) -> Response:
    hold = visit.governor.holds.release(visit.text("hold"))
    return _holds_page(visit, released=hold) if hold.starts else redirect("/holds")
