"""Finding a person in other subjects' data, and reviewing the hits. Every route needs the role `admin`.

Terms and reasons travel only in bodies, which no access log keeps.
"""

from functools import partial
from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from ....governance import InvalidInputError, Mention, Review
from ....governance.mentions.model import Action, Mentions
from ....governance.mentions.reasons import KeptMention
from ....governance.mentions.scan import SCAN_TIMEOUT
from ....governance.mentions.terms import MAX_TERMS
from ....governance.subjects import SubjectId
from ....governance.validation import MAX_TIMEOUT
from .. import receipts
from ..auth import Admin
from ..erasure import by_verdict
from ..errors import documented
from ..inputs import AboutSubject, Body
from ..work import TheGovernor, to_its_end

router = APIRouter(tags=["mentions"])
_NOTHING_READ = documented({502: "No store could be searched."})


class Sought(AboutSubject):
    terms: list[str] = Field(min_length=1, max_length=MAX_TERMS, fail_fast=True, examples=[["Alice Meier"]])


class SearchOptions(Body):
    store: str | None = Field(None, description="A store's name. By default, every store.")
    timeout: float = Field(SCAN_TIMEOUT, ge=1, le=MAX_TIMEOUT, description="Seconds, for each pass.")


class MentionSearch(Sought, SearchOptions):
    pass


class MentionSearches(SearchOptions):
    people: list[Sought] = Field(fail_fast=True)


class HitDecision(Body):
    action: Action
    reason: str | None = Field(None, description="Needed for `keep`.")


class MentionReview(MentionSearch):
    decisions: dict[str, HitDecision] = Field(description="By the key of each hit.", examples=[{}])
    requested_by: str = "system"


class FoundMentions(BaseModel):
    mentions: list[Mention]
    gaps: list[str] = Field(description="What could not be read, and may hold more hits.")


@router.post("/v1/wrap/mentions", responses=_NOTHING_READ)
async def mentions(
    actor: Admin, governor: TheGovernor, body: MentionSearch, response: Response
) -> FoundMentions:
    """Return the other subjects' data that has one of the terms. Nothing is changed."""
    response.headers["cache-control"] = "no-store"
    return _found(await to_its_end(governor, actor, partial(governor.mentions, **body.model_dump())))


@router.post("/v1/wrap/mentions/batch", responses=_NOTHING_READ)
async def mentions_of(
    actor: Admin, governor: TheGovernor, body: MentionSearches, response: Response
) -> list[FoundMentions]:
    """The same for many people in one pass, in the order in which they were given."""
    terms: dict[SubjectId, list[str]] = {each.subject_id: each.terms for each in body.people}
    if len(terms) < len(body.people):
        raise InvalidInputError("a person is given twice: give all of their terms together")
    response.headers["cache-control"] = "no-store"
    search = partial(governor.mentions_of, terms, store=body.store, timeout=body.timeout)
    return list(map(_found, (await to_its_end(governor, actor, search)).values()))


@router.post(
    "/v1/wrap/mentions/review",
    response_model=receipts.Receipt,
    responses={409: {"model": receipts.NotVerified, "description": "Not verified. The receipt says why."}},
)
async def review_mentions(actor: Admin, governor: TheGovernor, body: MentionReview) -> JSONResponse:
    """Redact, erase or keep each hit, search again, and sign what remains."""
    options: dict[str, Any] = body.model_dump() | {"decisions": reviews_of(body.decisions)}
    return by_verdict(await to_its_end(governor, actor, partial(governor.review_mentions, **options)))


@router.get("/v1/wrap/mentions/kept/{certificate_id}", responses=documented({404: "No such receipt."}))
def kept_mentions(
    _: Admin, governor: TheGovernor, certificate_id: str, response: Response
) -> list[KeptMention]:
    """Return the hits that a review kept, with the reasons, until the person's watch ends."""
    response.headers["cache-control"] = "no-store"
    return governor.kept_mentions(certificate_id)


def reviews_of(decisions: dict[str, HitDecision]) -> dict[str, Review]:
    return {key: Review(each.action, each.reason) for key, each in decisions.items()}


def _found(found: Mentions) -> FoundMentions:
    return FoundMentions(mentions=list(found), gaps=found.gaps)
