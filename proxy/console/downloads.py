"""What is handed out: certificates and exports for the person, and the request to a vendor."""

from datetime import date

from fastapi import Response

from ...governance import InvalidInputError
from ...governance.config.deployment import configured_resolver
from ...governance.requests.answers import Obstacle
from ...governance.requests.decisions import RequestConflictError
from ...governance.requests.exports import RequestExport
from ...governance.requests.kinds.documents import has_read_log
from ...governance.requests.model import RequestKind
from ...governance.requests.papers import file_stem
from ...governance.requests.reads_report import ReadsReport
from ...governance.validation import DEFAULT_TIMEOUT
from .pages import Pages, Visit, download
from .words import OBSTACLES

pages = Pages()


@pages.get("/certificate.json")
def certificate(visit: Visit) -> Response:
    found = visit.governor.receipt(visit.text("id"), visit.text("subject_id") or None)
    return download(f"{found.certificate.certificate_id}.json", found.to_json())


@pages.get("/certificate.html")
def certificate_as_page(visit: Visit) -> Response:
    number, subject = visit.text("id"), visit.text("subject_id") or None
    page = visit.governor.certificate(number, subject, issuer=visit.config.issuer)
    return download(f"{number}.html", page, "text/html")


@pages.get("/certificates.zip")
def certificates(visit: Visit) -> Response:
    statuses = [each for each in visit.request.query_params.getlist("status") if each]
    zipped = visit.governor.certificates(
        issuer=visit.config.issuer,
        status=statuses or visit.fields.get("status") or None,
        kind=visit.text("kind") or None,
        received_from=_day(visit.text("received_from")),
        received_to=_day(visit.text("received_to")),
        overdue=_yes_or_no(visit.text("overdue")),
        search=visit.text("search") or None,
    )
    return download(f"certificates-{date.today()}.zip", zipped, "application/zip")


@pages.get("/vendor-request")
def vendor_request(visit: Visit) -> Response:
    return visit.show(
        "vendor_request", found=visit.governor.vendor_request(store=visit.text("store") or None)
    )


@pages.get("/vendor-request.txt")
def vendor_request_as_text(visit: Visit) -> Response:
    found = visit.governor.vendor_request(store=visit.text("store") or None)
    return download(f"request-to-{found.vendor}-{date.today()}.txt", found.text, "text/plain")


@pages.get("/export")
def review(visit: Visit) -> Response:
    request = visit.governor.requests.get(visit.text("reference"))
    if request.kind is RequestKind.READS and not has_read_log(visit.governor.ledger):
        raise RequestConflictError(OBSTACLES[Obstacle.READS_NOT_LOGGED])
    found = _export(visit).review()
    if isinstance(found.export, ReadsReport):
        return visit.show("rights/reads_report", found=found)
    return visit.show("export", found=found, contents=found.export.contents())


@pages.post("/export/download", form="/export")
def fetch(visit: Visit) -> Response:
    found = _export(visit).fetch(expected=visit.text("confirmation"))
    stem = f"export-{file_stem(found.request.reference)}"
    if visit.text("format") == "json":
        return download(f"{stem}.json", found.export.to_json())
    return download(f"{stem}.html", found.page(visit.config.issuer), "text/html")


def _export(visit: Visit) -> RequestExport:
    resolver = configured_resolver(visit.config)
    return RequestExport(visit.governor.store_set, visit.text("reference"), resolver, DEFAULT_TIMEOUT)


def _day(text: str) -> date | None:
    try:
        return date.fromisoformat(text) if text else None
    except ValueError:
        raise InvalidInputError("write a date as year, month and day, such as 2026-03-01") from None


def _yes_or_no(text: str) -> bool | None:
    if text.lower() not in ("", "1", "true", "yes", "on", "0", "false", "no"):
        raise InvalidInputError("overdue must be yes or no")
    return text.lower() in ("1", "true", "yes", "on") if text else None
