"""The pages that give evidence: a receipt, its certificate, and the ledger's health."""

from fastapi import Response

from .pages import Pages, Visit

pages = Pages()


@pages.get("/receipt")
def receipt(visit: Visit) -> Response:
    return visit.show("receipt", receipt=visit.governor.receipt(visit.text("id")))


@pages.get("/ledger")
def health(visit: Visit) -> Response:
    ledger = visit.governor.ledger
    return visit.show(
        "ledger", found=ledger.verify(), key=ledger.verifier_key, checkpoint=ledger.checkpoint()
    )
