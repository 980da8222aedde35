"""What is handed to the person: certificates and exports. Only an admin may have an export."""

from datetime import date

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse
from pydantic import Field

from ...governance.config.deployment import configured_resolver
from ...governance.requests.exports import RequestExport
from ...governance.requests.model import RequestKind, RequestStatus
from .auth import Admin, CertificateReader, Desk
from .errors import documented
from .inputs import AboutSubject
from .openapi.exports import ExportDocument, ReadsReport
from .requests import AboutRequest
from .subjects import OR_A_PAGE, ExportOptions, as_page, exported
from .work import TheConfig, TheGovernor, to_its_end

router = APIRouter(tags=["requests"], responses=documented({409: "The request does not allow that."}))


class Fetch(AboutRequest, ExportOptions):
    dry_run: bool = Field(False, description="Return the export for review, and leave the request open.")
    expected: str | None = Field(None, description="The header `quietus-confirmation` of a dry run.")


@router.post("/v1/wrap/requests/export", response_model=ExportDocument | ReadsReport, responses=OR_A_PAGE)
async def fetch_export(actor: Admin, governor: TheGovernor, config: TheConfig, body: Fetch) -> Response:
    """Return an access request's export or a reads request's report, and close the request."""

    def fetch() -> Response:
        asked = RequestExport(governor.store_set, body.reference, configured_resolver(config), body.timeout)
        found = asked.review() if body.dry_run else asked.fetch(body.expected)
        response = as_page(found.page(config.issuer)) if body.format == "page" else exported(found.export)
        response.headers["quietus-confirmation"] = found.confirmation
        return response

    return await to_its_end(governor, actor, fetch)


@router.get("/v1/wrap/receipts/{certificate_id}/certificate", response_class=Response, responses=OR_A_PAGE)
def certificate(
    caller: CertificateReader, governor: TheGovernor, config: TheConfig, certificate_id: str
) -> HTMLResponse:
    """Return a receipt as a signed page for the person."""
    caller.receipt(governor.receipt(certificate_id))
    return as_page(governor.certificate(certificate_id, issuer=config.issuer))


@router.post("/v1/wrap/receipts/{certificate_id}/certificate", response_class=Response, responses=OR_A_PAGE)
def named_certificate(
    caller: CertificateReader,
    governor: TheGovernor,
    config: TheConfig,
    certificate_id: str,
    body: AboutSubject,
) -> HTMLResponse:
    """The same, naming this id even after the watch has ended, if the receipt is for it."""
    caller.require_subject(body.subject_id)
    caller.receipt(governor.receipt(certificate_id, body.subject_id))
    return as_page(governor.certificate(certificate_id, body.subject_id, issuer=config.issuer))


@router.get(
    "/v1/wrap/certificates", response_class=Response, responses={200: {"content": {"application/zip": {}}}}
)
def certificates(
    _: Desk,
    governor: TheGovernor,
    config: TheConfig,
    status: RequestStatus | None = None,
    kind: RequestKind | None = None,
    received_from: date | None = None,
    received_to: date | None = None,
    overdue: bool | None = None,
) -> Response:
    """Return a zip archive of the requests' certificates, with a summary sheet."""
    zipped = governor.certificates(
        issuer=config.issuer,
        status=status,
        kind=kind,
        received_from=received_from,
        received_to=received_to,
        overdue=overdue,
    )
    headers = {"content-disposition": 'attachment; filename="certificates.zip"', "cache-control": "no-store"}
    return Response(zipped, media_type="application/zip", headers=headers)
