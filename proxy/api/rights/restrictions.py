"""Restrictions. Every route needs the role `admin`."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from ....governance import Restriction
from ..auth import Admin
from ..errors import documented
from ..inputs import AboutSubject, Subject
from ..work import TheGovernor, to_its_end

router = APIRouter(tags=["restrictions"])


class AboutRestriction(AboutSubject):
    memory_id: str | int | None = Field(None, description="One memory of theirs, and not the whole person.")


class NewRestriction(AboutRestriction):
    reason: str
    aliases: list[Subject] = Field(default=[], fail_fast=True, description="The person's other ids.")


class Lifted(BaseModel):
    lifted: bool = Field(description="False if there was no such restriction.")


@router.post("/v1/wrap/restrict", responses=documented({502: "The store failed to say whose the memory is."}))
async def restrict(actor: Admin, governor: TheGovernor, body: NewRestriction) -> Restriction:
    """Keep a person's data, and stop its use. It answers once every process obeys."""
    return await to_its_end(governor, actor, partial(governor.restrict, **body.model_dump()))


@router.post("/v1/wrap/unrestrict")
async def unrestrict(actor: Admin, governor: TheGovernor, body: AboutRestriction) -> Lifted:
    """Lift the restriction of a person, or of one memory."""
    return Lifted(lifted=await to_its_end(governor, actor, partial(governor.unrestrict, **body.model_dump())))


@router.get("/v1/wrap/restrictions")
def list_restrictions(
    _: Admin,
    governor: TheGovernor,
    subject_id: Annotated[str | None, Query(description="Only theirs.")] = None,
) -> list[Restriction]:
    """List the restrictions that are in force, oldest first."""
    return governor.restrictions(subject_id)
