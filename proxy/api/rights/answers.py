"""The requests that need somebody's decision, and the looks before it. Every route needs the role `admin`.

A 200 says only that the answer was tried: read its request's `status`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from pydantic import Field

from ....governance import Governor
from ....governance.correction.chosen import MAX_CHOSEN
from ....governance.mentions.scan import SCAN_TIMEOUT
from ....governance.mentions.terms import MAX_TERMS
from ....governance.requests.answers import Answer
from ....governance.validation import MAX_TIMEOUT
from ..auth import Admin
from ..erasure import RecheckOptions
from ..errors import documented
from ..inputs import Body
from ..requests import AboutRequest, RequestAnswer
from ..work import TheGovernor, to_its_end
from .corrections import FoundMemories, InStores
from .mentions import FoundMentions, HitDecision, reviews_of

router = APIRouter(
    tags=["requests"],
    responses=documented({409: "The request does not allow that.", 502: "The store failed."}),
)
_UNCACHED = {"cache-control": "no-store"}


class RequestMemories(AboutRequest, RecheckOptions):
    query: str | None = Field(None, description="Without one, all of the person's memories.")
    limit: int | None = Field(None, description="By default, 20 with a query.")


class PartOfAnswer(AboutRequest, InStores):
    more: bool = Field(False, description="Leave the request open for another answer.")


class CorrectionAnswer(PartOfAnswer):
    memory_id: str | int
    text: str = Field(description="What the memory should say.")
    expected: str | None = Field(None, description="What it says now. If it has changed, nothing is done.")


class MemoriesAnswer(PartOfAnswer):
    memory_ids: list[str | int] = Field(max_length=MAX_CHOSEN, fail_fast=True)


class FurtherTerms(Body):
    terms: list[str] = Field(
        [], max_length=MAX_TERMS, fail_fast=True, description="Beside the request's name and email."
    )
    timeout: float = Field(SCAN_TIMEOUT, ge=0, le=MAX_TIMEOUT, description="Seconds, for each pass.")


class RequestMentions(FurtherTerms):
    references: list[str] = Field(fail_fast=True, examples=[["R-17"]])


class Decided(AboutRequest):
    decisions: dict[str, HitDecision] = Field(description="By the key of each hit.", examples=[{}])


class MentionsAnswer(Decided, FurtherTerms):
    pass


class RequestInferred(AboutRequest, RecheckOptions):
    pass


class InferredAnswer(Decided, RecheckOptions):
    pass


@router.post("/v1/wrap/requests/memories")
async def request_memories(
    actor: Admin, governor: TheGovernor, body: RequestMemories, response: Response
) -> FoundMemories:
    """List or search the memories of a request's person."""
    response.headers.update(_UNCACHED)
    search = partial(governor.requests.memories, **body.model_dump())
    return FoundMemories(memories=await to_its_end(governor, actor, search))


@router.post("/v1/wrap/requests/mentions")
async def request_mentions(
    actor: Admin, governor: TheGovernor, body: RequestMentions, response: Response
) -> dict[str, FoundMentions]:
    """Return, by reference, the mentions of these requests' people. One pass serves them all."""
    response.headers.update(_UNCACHED)
    found = await to_its_end(governor, actor, partial(governor.requests.mentions, **body.model_dump()))
    return {name: FoundMentions(mentions=list(hits), gaps=hits.gaps) for name, hits in found.items()}


@router.post("/v1/wrap/requests/inferred")
async def request_inferred(
    actor: Admin, governor: TheGovernor, body: RequestInferred, response: Response
) -> FoundMentions:
    """Return the inferred memories for whose review an erasure waits."""
    response.headers.update(_UNCACHED)
    found = await to_its_end(governor, actor, partial(governor.requests.inferred, **body.model_dump()))
    return FoundMentions(mentions=list(found), gaps=found.gaps)


@router.post("/v1/wrap/requests/answer/correction", response_model=RequestAnswer)
async def answer_correction(actor: Admin, governor: TheGovernor, body: CorrectionAnswer) -> JSONResponse:
    """Correct one of the memories of a request's person."""
    return await _answer(governor, actor, partial(governor.requests.answer_correction, **body.model_dump()))


@router.post("/v1/wrap/requests/answer/memories", response_model=RequestAnswer)
async def answer_memories(actor: Admin, governor: TheGovernor, body: MemoriesAnswer) -> JSONResponse:
    """Erase some of the memories of a request's person."""
    return await _answer(governor, actor, partial(governor.requests.answer_memories, **body.model_dump()))


@router.post("/v1/wrap/requests/answer/mentions", response_model=RequestAnswer)
async def answer_mentions(actor: Admin, governor: TheGovernor, body: MentionsAnswer) -> JSONResponse:
    """Redact, erase or keep each mention of a request's person."""
    options: dict[str, Any] = body.model_dump() | {"decisions": reviews_of(body.decisions)}
    return await _answer(governor, actor, partial(governor.requests.answer_mentions, **options))


@router.post("/v1/wrap/requests/answer/inferred", response_model=RequestAnswer)
async def answer_inferred(actor: Admin, governor: TheGovernor, body: InferredAnswer) -> JSONResponse:
    """Erase or keep each inferred memory, and finish the erasure that waits for this."""
    options: dict[str, Any] = body.model_dump() | {"decisions": reviews_of(body.decisions)}
    return await _answer(governor, actor, partial(governor.requests.answer_inferred, **options))


async def _answer(governor: Governor, actor: str | None, work: Callable[[], Answer]) -> JSONResponse:
    return JSONResponse((await to_its_end(governor, actor, work)).to_dict())
