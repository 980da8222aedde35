"""Correcting a memory, and finding and erasing chosen ones. Each route needs the role `admin`."""

from functools import partial
from typing import Any

from fastapi import APIRouter
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from ....governance.correction import FoundMemory
from ....governance.correction.chosen import MAX_CHOSEN
from .. import receipts
from ..auth import Admin, AdminWithin
from ..erasure import RecheckOptions, by_verdict
from ..errors import Error, documented
from ..inputs import AboutSubject
from ..work import TheGovernor, to_its_end

router = APIRouter(tags=["corrections"], responses=documented({502: "The store failed."}))
_HELD = documented({423: "A legal hold."})
_NOT_VERIFIED: dict[str, Any] = {
    "model": receipts.NotVerified,
    "description": "Not verified. The receipt says why.",
}
_OR_REFUSED: dict[str, Any] = {
    "model": receipts.NotVerified | Error,
    "description": "Not verified, with the receipt. Or refused: `memory_changed`, `subject_forgotten`.",
}


class InStores(RecheckOptions):
    store: str | None = Field(None, description="A store's name. By default, every store.")


class Correct(InStores):
    memory_id: str | int
    text: str = Field(description="What the memory should say.")
    expected: str | None = Field(None, description="What it says now. If it has changed, nothing is done.")
    requested_by: str = "system"


class FindMemories(InStores, AboutSubject):
    query: str | None = Field(None, description="Without one, all of the person's memories.")
    limit: int | None = Field(None, description="By default, 20 with a query.")


class ForgetMemories(InStores, AboutSubject):
    memory_ids: list[str | int] = Field(max_length=MAX_CHOSEN, fail_fast=True)
    requested_by: str = "system"


class FoundMemories(BaseModel):
    memories: list[FoundMemory]


@router.post("/v1/wrap/correct", response_model=receipts.Receipt, responses={409: _OR_REFUSED, **_HELD})
async def correct(actor: Admin, governor: TheGovernor, body: Correct) -> JSONResponse:
    """Replace a memory's text, erase its old versions, and read back."""
    return by_verdict(await to_its_end(governor, actor, partial(governor.correct, **body.model_dump())))


@router.post("/v1/wrap/find-memories")
async def find_memories(caller: AdminWithin, governor: TheGovernor, body: FindMemories) -> FoundMemories:
    """List or search a person's memories, restricted ones too, to choose some to correct or erase."""

    def find() -> list[FoundMemory]:
        store = caller.stores(body.store)
        caller.require_person(body.subject_id)
        caller.require_own_rows()
        return governor.find_memories(**body.model_dump(exclude={"store"}), store=store)

    return FoundMemories(memories=await to_its_end(governor, caller.name, find))


@router.post(
    "/v1/wrap/forget-memories", response_model=receipts.Receipt, responses={409: _NOT_VERIFIED, **_HELD}
)
async def forget_memories(actor: Admin, governor: TheGovernor, body: ForgetMemories) -> JSONResponse:
    """Erase some of a person's memories under one receipt. An id that is not theirs refuses them all."""
    work = partial(governor.forget_memories, **body.model_dump())
    return by_verdict(await to_its_end(governor, actor, work))
