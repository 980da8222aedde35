"""The pages that give evidence: receipts, and the ledger's health."""

from contextlib import suppress

from fastapi import Response

from ...governance.attention.health import can_record, check_ledger, last_check
from ...ledger import QuietusError
from .pages import Pages, Visit, redirect
from .paging import PAGE_SIZE, page_asked
from .remedies import Case

pages = Pages()


@pages.get("/receipts")
def receipts(visit: Visit) -> Response:
    page, verdict = page_asked(visit), visit.text("verdict")
    found = visit.governor.receipts(
        verdict=verdict or None, newest_first=True, offset=(page - 1) * PAGE_SIZE, limit=PAGE_SIZE + 1
    )
    more = len(found) > PAGE_SIZE
    return visit.show("receipts", receipts=found[:PAGE_SIZE], verdict=verdict, page=page, more=more)


@pages.get("/receipt")
def receipt(visit: Visit) -> Response:
    return visit.show("receipt", case=Case(visit))


@pages.get("/ledger")
def health(visit: Visit) -> Response:
    ledger, key, checkpoint = visit.governor.ledger, None, None
    with suppress(QuietusError):  # The page is needed most when the ledger is damaged.
        key, checkpoint = ledger.verifier_key, ledger.checkpoint()
    records = can_record(ledger)
    check = last_check(ledger) if records else check_ledger(ledger)
    return visit.show("ledger", check=check, records=records, key=key, checkpoint=checkpoint)


@pages.post("/ledger/check", form="/ledger")
def check_now(visit: Visit) -> Response:
    check_ledger(visit.governor.ledger)
    return redirect("/ledger")
