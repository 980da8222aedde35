"""What waits for a second person. A hold's release needs the role `holds`, and all else `admin`."""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from ....governance import Verdict
from ....governance.approvals.procedure import Asking
from ....governance.auth import Role
from ....governance.validation import DEFAULT_TIMEOUT
from ..auth import require
from ..errors import documented, error_response
from ..inputs import Body
from ..work import TheGovernor, to_its_end

router = APIRouter(tags=["approvals"])

Approver = Annotated[str | None, Depends(require(Role.HOLDS))]
"""The least that any action needs. Governance checks the role for each."""


class ApproveOptions(Body):
    timeout: float = Field(default=DEFAULT_TIMEOUT, description="Seconds to wait for the stores.")


class CarriedOut(BaseModel):
    id: str
    action: str
    verdict: Verdict | None = Field(description="That of the receipt, if the action files one.")
    problem: str | None
    result: Any = Field(description="What the action came to: a receipt, a request's answer, or a report.")


class Declined(BaseModel):
    declined: bool


@router.get("/v1/wrap/approvals")
async def list_approvals(
    actor: Approver,
    governor: TheGovernor,
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> list[Asking]:
    """List what waits and the token has the role to decide, oldest first, each with its preview."""
    return await to_its_end(governor, actor, partial(governor.approvals.list, offset=offset, limit=limit))


@router.post(
    "/v1/wrap/approvals/{approval_id}/approve",
    response_model=CarriedOut,
    responses=documented(
        {
            409: "It fell short. `code` is the verdict, or `unfinished`, and `detail` is the answer.",
            412: "It has changed since its preview, so it was not carried out. Ask for it again.",
            423: "A legal hold keeps the data.",
        }
    ),
)
async def approve(
    actor: Approver, governor: TheGovernor, approval_id: str, body: ApproveOptions | None = None
) -> JSONResponse:
    """Approve what somebody else asked for, exactly as its preview shows it, and carry it out."""
    work = partial(governor.approvals.approve, approval_id, **(body or ApproveOptions()).model_dump())
    done = await to_its_end(governor, actor, work)
    if not done.problem:
        return JSONResponse(done.to_dict())
    code = "unfinished" if done.verdict in (None, Verdict.VERIFIED) else str(done.verdict)
    return error_response(409, code, done.to_dict())


@router.post("/v1/wrap/approvals/{approval_id}/decline")
async def decline(actor: Approver, governor: TheGovernor, approval_id: str) -> Declined:
    """End it with nothing done. Whoever asked may take it back in this way."""
    await to_its_end(governor, actor, partial(governor.approvals.decline, approval_id))
    return Declined(declined=True)
