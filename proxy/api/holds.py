"""Legal holds. Every route needs the role `admin`."""

from functools import partial

from fastapi import APIRouter

from ...governance.holds import Hold
from .auth import Admin
from .inputs import Body, ScopeField, Subject
from .work import TheGovernor, to_its_end

router = APIRouter(tags=["holds"])


class NewHold(Body):
    subject_id: Subject | None = None
    scope: ScopeField = None
    tag: str | None = None
    reason: str
    repeat: bool = True


@router.post("/v1/wrap/holds")
async def place_hold(actor: Admin, governor: TheGovernor, body: NewHold) -> Hold:
    """Stop a subject's or a scope's data, or all data with a tag, from being deleted or overwritten.

    If `data_found` is false, nobody knows the id: check its spelling. The hold is placed all the same.
    """
    return await to_its_end(governor, actor, partial(governor.holds.add, **body.model_dump()))


@router.get("/v1/wrap/holds")
def list_holds(_: Admin, governor: TheGovernor) -> list[Hold]:
    """List the holds that are in force, oldest first."""
    return governor.holds.list()


@router.delete("/v1/wrap/holds/{hold_id}")
async def release_hold(actor: Admin, governor: TheGovernor, hold_id: str, dry_run: bool = False) -> Hold:
    """Release a hold. `starts` lists the erasures that were waiting for it. A dry run only lists them."""
    return await to_its_end(governor, actor, partial(governor.holds.release, hold_id, dry_run=dry_run))
