"""Legal holds. Every route needs the role `admin`."""

from functools import partial

from fastapi import APIRouter

from ...governance.state.holds import Hold
from .auth import Admin
from .inputs import Body, Subject
from .work import TheGovernor, to_its_end

router = APIRouter(tags=["holds"])


class NewHold(Body):
    subject_id: Subject | None = None
    tag: str | None = None
    reason: str


@router.post("/v1/wrap/holds")
async def place_hold(actor: Admin, governor: TheGovernor, body: NewHold) -> Hold:
    """Stop a subject's data, or all data with a tag, from being deleted or overwritten."""
    return await to_its_end(governor, actor, partial(governor.holds.add, **body.model_dump()))


@router.get("/v1/wrap/holds")
def list_holds(_: Admin, governor: TheGovernor) -> list[Hold]:
    """List the holds that are in force, oldest first."""
    return governor.holds.list()


@router.delete("/v1/wrap/holds/{hold_id}")
async def release_hold(actor: Admin, governor: TheGovernor, hold_id: str) -> Hold:
    """Release a hold. The requests that were waiting for it continue at their next run."""
    return await to_its_end(governor, actor, partial(governor.holds.release, hold_id))
