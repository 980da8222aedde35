"""Finding requests and receipts by an email, a name, an id, a reference or a certificate's id."""

from contextlib import suppress

from fastapi import Response

from ...governance import InvalidSubjectError, NotFoundError, Receipt
from .pages import Pages, Visit
from .paging import Paging

_MOST_RECEIPTS = 20

pages = Pages()


@pages.post("/search", form="/search")
def search(visit: Visit) -> Response:
    return visit.go("/search", text=visit.text("text").strip())


@pages.get("/search")
def results(visit: Visit) -> Response:
    if not (text := visit.handed_on.get("text")):
        return visit.show("search", text=None)
    governor, theirs, by_id = visit.governor, list[Receipt](), list[Receipt]()
    paging = Paging.of(visit, governor.requests.count(search=text))
    rows = governor.requests.list(search=text, offset=paging.offset, limit=paging.size)
    with suppress(InvalidSubjectError):
        theirs = governor.receipts(text)[::-1][:_MOST_RECEIPTS]
    with suppress(NotFoundError):
        by_id = [governor.receipt(text.lower())]
    return visit.show("search", text=text, rows=rows, paging=paging, theirs=theirs, by_id=by_id)
