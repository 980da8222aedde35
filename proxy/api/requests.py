"""The request desk. A request names a person, so every route needs the role `admin`."""

from collections.abc import Callable
from datetime import date
from functools import partial
from typing import TYPE_CHECKING, Annotated

import fastapi
from fastapi import APIRouter, Path
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from ...governance import Governor, Preview
from ...governance.config.deployment import configured_resolver
from ...governance.receipts.ids import IdReport
from ...governance.requests.model import Request, RequestStatus
from ...governance.requests.processing import Answer
from ...governance.subjects import MAX_ALIASES
from . import receipts
from .auth import Admin
from .erasure import RecheckOptions
from .errors import documented
from .inputs import Body, Subject, end_of_path
from .schemas import model_of
from .work import TheConfig, TheGovernor, to_its_end

router = APIRouter(tags=["requests"], responses=documented({409: "The request does not allow that."}))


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
