"""The route that says who read a person's data."""

from fastapi import APIRouter
from pydantic import BaseModel, Field

from ....governance.reads import Gap, Read
from ..auth import Admin
from ..inputs import AboutSubject
from ..work import TheGovernor

router = APIRouter(tags=["subjects"])


class Reads(BaseModel):
    reads: list[Read]
    since: str | None = Field(description="The list is complete from this time on, but for its gaps.")
    gaps: list[Gap]
    limit: str


@router.post("/v1/wrap/reads")
def reads(_: Admin, governor: TheGovernor, body: AboutSubject) -> Reads:
    """Return who read a subject's data, oldest first, and the times for which reads may be missing."""
    return Reads(**governor.reads(body.subject_id).to_dict())
