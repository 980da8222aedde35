"""Reviewing what was inferred from calls in which a person spoke. Each route needs the role `admin`."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from ....governance import Mention
from ....governance.validation import DEFAULT_TIMEOUT, MAX_TIMEOUT
from .. import receipts
from ..auth import Admin
from ..erasure import by_verdict
from ..inputs import AboutSubject
from ..work import TheGovernor, to_its_end
from .mentions import HitDecision, reviews_of

router = APIRouter(tags=["mentions"])


class InferredSearch(AboutSubject):
    store: str | None = Field(None, description="A store's name. By default, every store.")
    timeout: float = Field(DEFAULT_TIMEOUT, ge=0, le=MAX_TIMEOUT, description="Seconds, for each step.")


class InferredReview(InferredSearch):
    decisions: dict[str, HitDecision] = Field(description="`erase` or `keep`, by each key.", examples=[{}])
    requested_by: str = "system"


class InferredMemories(BaseModel):
    inferred: list[Mention]


@router.post("/v1/wrap/inferred")
async def inferred(
    actor: Admin, governor: TheGovernor, body: InferredSearch, response: Response
) -> InferredMemories:
    """Return the inferred memories that are still to be decided. Nothing is changed."""
    response.headers["cache-control"] = "no-store"
    found = await to_its_end(governor, actor, partial(governor.inferred, **body.model_dump()))
    return InferredMemories(inferred=list(found))


@router.post(
    "/v1/wrap/inferred/review",
    response_model=receipts.Receipt,
    responses={409: {"model": receipts.NotVerified, "description": "Not verified. The receipt says why."}},
)
async def review_inferred(actor: Admin, governor: TheGovernor, body: InferredReview) -> JSONResponse:
    """Erase or keep each. Return a new receipt of the person's erasure or, before one, the review's."""
    options: dict[str, Any] = body.model_dump() | {"decisions": reviews_of(body.decisions)}
    return by_verdict(await to_its_end(governor, actor, partial(governor.review_inferred, **options)))
