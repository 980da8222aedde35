"""What is handed to the person: certificates and exports."""

from fastapi import Response

from ...governance.receipts.certificate import certificate_page
from .pages import Pages, Visit, download

pages = Pages()


@pages.get("/certificate.json")
def certificate(visit: Visit) -> Response:
    found = visit.governor.receipt(visit.text("id"), visit.text("subject_id") or None)
    return download(f"{found.certificate.certificate_id}.json", found.to_json())


@pages.get("/certificate.html")
def certificate_as_page(visit: Visit) -> Response:
    found = visit.governor.receipt(visit.text("id"), visit.text("subject_id") or None)
    page = certificate_page(visit.governor.ledger, found)
    return download(f"{found.certificate.certificate_id}.html", page, "text/html")
