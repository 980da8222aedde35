"""The request desk. A request names a person, so every route needs the role `admin`."""

from collections.abc import Callable
from dataclasses import asdict
from datetime import date
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

import fastapi
from fastapi import APIRouter, Path, Response
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel, Field

from ...governance import Governor, Preview
from ...governance.config.deployment import configured_resolver
from ...governance.receipts.certificate import certificate_page
from ...governance.receipts.ids import IdReport
from ...governance.requests.desk import Intake, RequestConflictError
from ...governance.requests.intake.lists import import_list
from ...governance.requests.intake.tables import ListError
from ...governance.requests.model import Request, RequestKind, RequestStatus
from ...governance.requests.processing import Answer
from ...governance.subjects import MAX_ALIASES
from . import receipts
from .auth import Admin
from .erasure import RecheckOptions
from .errors import Error, documented
from .inputs import Body, Subject, end_of_path
from .schemas import model_of
from .subjects import ExportDocument, exported
from .work import TheConfig, TheGovernor, to_its_end

router = APIRouter(tags=["requests"], responses=documented({409: "The request does not allow that."}))

_RAW_FILE = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


class AboutRequest(Body):
    reference: str = Field(examples=["R-17"])


class Submission(AboutRequest):
    subject_id: Subject | None = None
    email: str | None = None
    name: str | None = None
    received: Annotated[date, Field(strict=False)] | None = None
    kind: str = Field("erasure", description="Or `access`.")
    regulation: str = Field("GDPR", description="Or `CCPA`.")


class Resolution(AboutRequest):
    subject_ids: list[Subject] = Field(max_length=MAX_ALIASES)


class Extension(AboutRequest):
    reason: str


class Run(RecheckOptions):
    references: list[str] = Field(default=[], min_length=1, description="Left out, every open request.")
    dry_run: bool = False


class Fetch(AboutRequest, RecheckOptions):
    pass


class BadRow(BaseModel):
    line: int
    problem: str


class BadList(Error):
    rows: list[BadRow] = Field(default=[], description="Present if the file was read, and rows are bad.")


if TYPE_CHECKING:
    RequestState = BaseModel
else:
    RequestState = model_of(Request, "RequestState", properties=["subject_id", "overdue"])


class RequestAnswer(BaseModel):
    request: RequestState
    problem: str | None
    preview: Preview | None
    receipt: receipts.Receipt | None
    ids: list[IdReport] = Field(
        description="Whether each of the person's ids had data, if that was looked at."
    )


@router.post("/v1/wrap/requests")
async def submit_request(actor: Admin, governor: TheGovernor, body: Submission) -> RequestState:
    """Submit a request.

    The schedule runs an erasure request. Submitting the same request again returns its current state.
    """
    return await _state(
        governor, actor, partial(governor.requests.submit, **body.model_dump(), scheduled=True)
    )


@router.get("/v1/wrap/requests")
def list_requests(_: Admin, governor: TheGovernor, status: RequestStatus | None = None) -> list[RequestState]:
    """List the requests, by due date."""
    chosen = (each for each in governor.requests.list() if status in (None, each.status))
    return [RequestState.model_validate(each.to_dict()) for each in chosen]


@router.get("/v1/wrap/requests/{reference:any_text}")
async def poll_request(
    actor: Admin,
    governor: TheGovernor,
    http: fastapi.Request,
    reference: Annotated[str, Path(description="Percent-encoded UTF-8.")],
) -> RequestState:
    """Return one request's current state."""
    return await _state(governor, actor, partial(governor.requests.get, end_of_path(http)))


@router.post("/v1/wrap/requests/status")
async def request_status(actor: Admin, governor: TheGovernor, body: AboutRequest) -> RequestState:
    """Return one request's current state, with the reference in the body so that access logs omit it."""
    return await _state(governor, actor, partial(governor.requests.get, body.reference))


@router.post(
    "/v1/wrap/requests/import",
    response_model=Intake,
    responses={422: {"model": BadList, "description": "Bad input. No row was taken."}},
    openapi_extra={"requestBody": {"required": True, "content": _RAW_FILE}},
)
async def import_requests(
    actor: Admin,
    governor: TheGovernor,
    http: fastapi.Request,
    filename: str = "list.csv",
    date_order: Literal["dmy", "mdy"] | None = None,
    encoding: str | None = None,
    regulation: str = "GDPR",
) -> JSONResponse:
    """Import a CSV or xlsx file of up to 50 MB, which is sent as the body.

    Either every row is taken, or none is and `rows` names the bad ones. Imported requests wait until
    someone runs them.
    """
    read = partial(import_list, governor.requests, await http.body(), filename)
    try:
        intake = await to_its_end(
            governor, actor, partial(read, date_order=date_order, encoding=encoding, regulation=regulation)
        )
    except ListError as error:
        rows = [{"line": line, "problem": problem} for line, problem in error.rows]
        detail = "the list has bad rows, so none was taken"
        return JSONResponse({"code": error.code, "detail": detail, "rows": rows}, 422)
    return JSONResponse(asdict(intake))


@router.post("/v1/wrap/requests/run", response_model=list[RequestAnswer])
async def run_requests(actor: Admin, governor: TheGovernor, config: TheConfig, body: Run) -> JSONResponse:
    """Answer open requests. A 200 says only that they were tried: read each request's `status`."""
    answers = governor.requests.run(
        body.references or None,
        resolver=configured_resolver(config),
        dry_run=body.dry_run,
        timeout=body.timeout,
    )
    return JSONResponse(await to_its_end(governor, actor, lambda: [_plain(answer) for answer in answers]))


@router.post("/v1/wrap/requests/resolve")
async def resolve_request(actor: Admin, governor: TheGovernor, body: Resolution) -> RequestState:
    """Record which subject ids a request is about."""
    return await _state(
        governor, actor, partial(governor.requests.resolve, body.reference, *body.subject_ids)
    )


@router.post("/v1/wrap/requests/extend")
async def extend_request(actor: Admin, governor: TheGovernor, body: Extension) -> RequestState:
    """Record the one extension that the regulation allows."""
    return await _state(
        governor, actor, partial(governor.requests.extend, body.reference, reason=body.reason)
    )


@router.post("/v1/wrap/requests/close")
async def close_request(actor: Admin, governor: TheGovernor, body: AboutRequest) -> RequestState:
    """Close a request that matched nobody as "no data held"."""
    return await _state(governor, actor, partial(governor.requests.close_unmatched, body.reference))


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


async def _state(governor: Governor, actor: str | None, work: Callable[[], Request]) -> RequestState:
    return RequestState.model_validate((await to_its_end(governor, actor, work)).to_dict())


def _plain(answer: Answer) -> dict[str, object]:
    return {
        "request": answer.request.to_dict(),
        "problem": answer.problem,
        "preview": answer.preview.to_dict() if answer.preview else None,
        "receipt": answer.receipt.to_dict() if answer.receipt else None,
        "ids": [vars(each) for each in answer.ids],
    }
