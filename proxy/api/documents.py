"""What is handed to the person: certificates and exports. Every route needs the role `admin`."""

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse

from ...governance.config.deployment import configured_resolver
from ...governance.receipts.certificate import certificate_page
from ...governance.requests.desk import RequestConflictError
from ...governance.requests.model import RequestKind
from .auth import Admin
from .erasure import RecheckOptions
from .errors import documented
from .requests import AboutRequest
from .subjects import ExportDocument, exported
from .work import TheConfig, TheGovernor, to_its_end

router = APIRouter(tags=["requests"], responses=documented({409: "The request does not allow that."}))


class Fetch(AboutRequest, RecheckOptions):
    pass


@router.post("/v1/wrap/requests/export", response_model=ExportDocument)
async def fetch_export(actor: Admin, governor: TheGovernor, config: TheConfig, body: Fetch) -> Response:
    """Return an access request's export, and close the request. Asking again makes a new export."""

    def fetch() -> Response:
        desk, resolver = governor.requests, configured_resolver(config)
        request = desk.get(body.reference)
        if request.kind is not RequestKind.ACCESS:
            raise RequestConflictError("only an access request has an export")
        for answer in desk.run(
            [body.reference], resolver=resolver, timeout=body.timeout, deliver=lambda _: None
        ):
            if not (answer.export and answer.export.complete):
                raise RequestConflictError(f"there is no export yet: {answer.problem}")
            return exported(answer.export)
        if not request.subject_ids:
            raise RequestConflictError("this request is closed, and names nobody")
        first, *aliases = request.subject_ids
        return exported(governor.export(first, aliases=aliases, timeout=body.timeout))

    return await to_its_end(governor, actor, fetch)


@router.get(
    "/v1/wrap/receipts/{certificate_id}/certificate",
    response_class=Response,
    responses={200: {"content": {"text/html": {}}}},
)
def certificate(_: Admin, governor: TheGovernor, certificate_id: str) -> HTMLResponse:
    """Return a receipt as a printable page."""
    page = certificate_page(governor.ledger, governor.receipt(certificate_id))
    policy = "default-src 'none'; style-src 'unsafe-inline'"
    return HTMLResponse(page, headers={"content-security-policy": policy, "cache-control": "no-store"})
