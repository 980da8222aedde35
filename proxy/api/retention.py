"""Erasing one memory, or the memories that are past their age. Both routes need the role `admin`."""

from functools import partial
from typing import Literal

from fastapi import APIRouter
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from ...governance import InvalidInputError, Verdict
from ...governance.retention import RetentionRun
from . import receipts
from .auth import Admin
from .erasure import RecheckOptions, by_verdict
from .errors import documented, error_response
from .inputs import Body
from .schemas import model_of
from .work import TheConfig, TheGovernor, to_its_end

router = APIRouter(tags=["retention"])

_Report = model_of(
    RetentionRun, "RetentionRun", properties=["verdict", "not_covered"], receipts=list[receipts.Receipt]
)


class RetentionNotVerified(BaseModel):
    code: Literal["unknown", "still_present"]
    detail: _Report  # type: ignore[valid-type]


class ForgetMemory(RecheckOptions):
    memory_id: str | int
    store: str | None = Field(None, description="A store's name.")
    requested_by: str = "system"


class RetentionOptions(Body):
    dry_run: bool = False


@router.post(
    "/v1/wrap/forget-memory",
    response_model=receipts.Receipt,
    responses={
        409: {"model": receipts.NotVerified, "description": "Not verified. The receipt says why."},
        **documented({423: "A legal hold.", 502: "The store failed."}),
    },
)
async def forget_memory(actor: Admin, governor: TheGovernor, body: ForgetMemory) -> JSONResponse:
    """Erase one memory with its history, and read it back."""
    return by_verdict(await to_its_end(governor, actor, partial(governor.forget_memory, **body.model_dump())))


@router.post(
    "/v1/wrap/retention",
    response_model=_Report,
    responses={409: {"model": RetentionNotVerified, "description": "Not verified. `detail` is the report."}},
)
async def apply_retention(
    actor: Admin, governor: TheGovernor, config: TheConfig, body: RetentionOptions
) -> JSONResponse:
    """Apply the retention rules in the configuration."""
    if not config.retention:
        raise InvalidInputError("there is no rule to apply: add one, under [[retention]] in quietus.toml")
    run = await to_its_end(
        governor, actor, partial(governor.apply_retention, config.retention, dry_run=body.dry_run)
    )
    if run.verdict is None or run.verdict is Verdict.VERIFIED:
        return JSONResponse(run.to_dict())
    return error_response(409, run.verdict, run.to_dict())
