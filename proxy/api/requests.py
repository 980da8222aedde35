"""The request desk. The role `desk` submits and follows requests. To decide or run one needs `admin`."""

from collections.abc import Callable
from datetime import date
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import fastapi
from fastapi import APIRouter, Path, Query, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, BeforeValidator, Field

from ...governance import Governor, Preview
from ...governance.config.deployment import configured_resolver
from ...governance.receipts.ids import IdReport
from ...governance.requests.answers import Obstacle
from ...governance.requests.intake.dates import read_date
from ...governance.requests.model import PastStep, Request, RequestKind, RequestStatus, either
from ...governance.subjects import MAX_ALIASES
from . import receipts
from .auth import Admin, DeskByPrefix
from .erasure import RecheckOptions
from .errors import documented
from .inputs import Body, Subject, end_of_path
from .schemas import model_of
from .work import TheConfig, TheGovernor, to_its_end

router = APIRouter(tags=["requests"], responses=documented({409: "The request does not allow that."}))


def _day(received: object) -> object:
    return read_date(received, None) if isinstance(received, str) else received


Received = Annotated[
    date,
    BeforeValidator(_day),
    Field(strict=False, description="A date, or a time stamp. Its day counts as it is written."),
]


class AboutRequest(Body):
    reference: str = Field(examples=["R-17"])


class Submission(AboutRequest):
    subject_id: Subject | None = None
    email: str | None = None
    name: str | None = None
    received: Received | None = None
    kind: str = Field("erasure", description=f"One of {either(RequestKind)}.")
    scope: str | None = Field(
        None, description="To erase no user: the field that `subject_id` is a value of."
    )
    regulation: str = Field("GDPR", description="Or `CCPA`.")


class Resolution(AboutRequest):
    subject_ids: list[Subject] = Field(max_length=MAX_ALIASES)


class Reasoned(AboutRequest):
    reason: str


class Correction(AboutRequest):
    received: Received | None = None
    kind: str | None = None
    regulation: str | None = None
    scope: str | None = None


class RequestSearch(Body):
    text: str = Field(description="A part of a reference, a name, an email, an id or a certificate's id.")
    offset: int = Field(0, ge=0)
    limit: int | None = Field(None, ge=0)


class Run(RecheckOptions):
    references: list[str] = Field(default=[], min_length=1, description="Left out, every open request.")
    dry_run: bool = False
    expected: dict[str, str] | None = Field(
        None, description="By reference, a dry run's `confirmation`. A request that has changed is not run."
    )


if TYPE_CHECKING:
    RequestState = BaseModel
else:
    RequestState = model_of(Request, "RequestState", properties=["subject_id", "overdue"])


class RequestAnswer(BaseModel):
    request: RequestState
    problem: str | None
    preview: Preview | None
    receipt: receipts.Receipt | None
    obstacle: Obstacle | None
    confirmation: str | None
    waits_for: str | None
    ids: list[IdReport] = Field(
        description="Whether each of the person's ids had data, if that was looked at."
    )


@router.post("/v1/wrap/requests")
async def submit_request(caller: DeskByPrefix, governor: TheGovernor, body: Submission) -> RequestState:
    """Submit a request.

    The schedule runs an admin's erasure, a scope's too, and restriction. What the role `desk` or a token
    with a prefix submits waits until an admin runs it. Submitting a request again returns its current state.
    """

    def submit() -> Request:
        caller.require_submission(body.subject_id, body.kind, body.scope, body.email)
        return caller.request(governor.requests.submit(**body.model_dump(), scheduled=caller.may_schedule))

    return await _state(governor, caller.name, submit)


@router.get("/v1/wrap/requests")
def list_requests(
    caller: DeskByPrefix,
    governor: TheGovernor,
    response: Response,
    status: RequestStatus | None = None,
    kind: RequestKind | None = None,
    received_from: date | None = None,
    received_to: date | None = None,
    overdue: bool | None = None,
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int | None, Query(ge=0)] = None,
) -> list[RequestState]:
    """List the requests, by due date. With a `limit`, the header `Quietus-Total` counts all that match."""
    desk, days = governor.requests, {"received_from": received_from, "received_to": received_to}
    wanted: dict[str, Any] = {"status": status, "kind": kind, "overdue": overdue, **days}
    if limit is not None:
        response.headers["quietus-total"] = str(caller.count_requests(desk, **wanted))
    chosen = caller.requests(desk, offset, limit, **wanted)
    return [RequestState.model_validate(each.to_dict()) for each in chosen]


@router.get("/v1/wrap/requests/{reference:any_text}")
async def poll_request(
    caller: DeskByPrefix,
    governor: TheGovernor,
    http: fastapi.Request,
    reference: Annotated[str, Path(description="Percent-encoded UTF-8.")],
) -> RequestState:
    """Return one request's current state."""
    return await _state(
        governor, caller.name, lambda: caller.request(governor.requests.get(end_of_path(http)))
    )


@router.post("/v1/wrap/requests/status")
async def request_status(caller: DeskByPrefix, governor: TheGovernor, body: AboutRequest) -> RequestState:
    """Return one request's current state, with the reference in the body so that access logs omit it."""
    return await _state(governor, caller.name, lambda: caller.request(governor.requests.get(body.reference)))


@router.post("/v1/wrap/requests/run", response_model=list[RequestAnswer])
async def run_requests(actor: Admin, governor: TheGovernor, config: TheConfig, body: Run) -> JSONResponse:
    """Answer open requests. A 200 says only that they were tried: read each request's `status`."""
    answers = governor.requests.run_together(
        body.references or None,
        resolver=configured_resolver(config),
        dry_run=body.dry_run,
        timeout=body.timeout,
        expected=body.expected,
    )
    return JSONResponse(await to_its_end(governor, actor, lambda: [answer.to_dict() for answer in answers]))


@router.post("/v1/wrap/requests/resolve")
async def resolve_request(actor: Admin, governor: TheGovernor, body: Resolution) -> RequestState:
    """Record which subject ids a request is about."""
    return await _state(
        governor, actor, partial(governor.requests.resolve, body.reference, *body.subject_ids)
    )


@router.post("/v1/wrap/requests/extend")
async def extend_request(actor: Admin, governor: TheGovernor, body: Reasoned) -> RequestState:
    """Record the one extension that the regulation allows."""
    return await _state(
        governor, actor, partial(governor.requests.extend, body.reference, reason=body.reason)
    )


@router.post("/v1/wrap/requests/close")
async def close_request(actor: Admin, governor: TheGovernor, body: AboutRequest) -> RequestState:
    """Close a request that matched nobody as "no data held"."""
    return await _state(governor, actor, partial(governor.requests.close_unmatched, body.reference))


@router.post("/v1/wrap/requests/withdraw")
async def withdraw_request(actor: Admin, governor: TheGovernor, body: Reasoned) -> RequestState:
    """Close a request that its person has taken back."""
    return await _state(governor, actor, partial(governor.requests.withdraw, **body.model_dump()))


@router.post("/v1/wrap/requests/refuse")
async def refuse_request(actor: Admin, governor: TheGovernor, body: Reasoned) -> RequestState:
    """Close a request that will not be answered, with the ground."""
    return await _state(governor, actor, partial(governor.requests.refuse, **body.model_dump()))


@router.post("/v1/wrap/requests/reopen")
async def reopen_request(actor: Admin, governor: TheGovernor, body: Reasoned) -> RequestState:
    """Open a closed request again. It waits until somebody runs it."""
    return await _state(governor, actor, partial(governor.requests.reopen, **body.model_dump()))


@router.post("/v1/wrap/requests/correct")
async def correct_request(actor: Admin, governor: TheGovernor, body: Correction) -> RequestState:
    """Correct a request's date of receipt, kind, scope or regulation. The due date follows."""
    return await _state(governor, actor, partial(governor.requests.correct, **body.model_dump()))


@router.post("/v1/wrap/requests/history")
def request_history(caller: DeskByPrefix, governor: TheGovernor, body: AboutRequest) -> list[PastStep]:
    """Return what was done to a request, oldest first."""
    return governor.requests.history(caller.request(governor.requests.get(body.reference)).reference)


@router.post("/v1/wrap/requests/search")
def search_requests(caller: DeskByPrefix, governor: TheGovernor, body: RequestSearch) -> list[RequestState]:
    """Find requests. The text is in the body, so that access logs omit it."""
    found = caller.requests(governor.requests, body.offset, body.limit, search=body.text)
    return [RequestState.model_validate(each.to_dict()) for each in found]


async def _state(governor: Governor, actor: str | None, work: Callable[[], Request]) -> RequestState:
    return RequestState.model_validate((await to_its_end(governor, actor, work)).to_dict())
