"""Legal holds. They need the role `holds`, and an auditor may list them."""

from functools import partial

from fastapi import APIRouter

from ...governance.holds import Hold
from .auth import HoldsByPrefix, HoldsReader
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
async def place_hold(caller: HoldsByPrefix, governor: TheGovernor, body: NewHold) -> Hold:
    """Stop a subject's or a scope's data, or all data with a tag, from being deleted or overwritten.

    If `data_found` is false, nobody knows the id: check its spelling. The hold is placed all the same.
    """
    caller.require_unlimited(tag=body.tag is not None)
    caller.require_subject(body.subject_id, body.scope)
    return await to_its_end(governor, caller.name, partial(governor.holds.add, **body.model_dump()))


@router.get("/v1/wrap/holds")
def list_holds(caller: HoldsReader, governor: TheGovernor) -> list[Hold]:
    """List the holds that are in force, oldest first."""
    return list(filter(caller.sees_hold, governor.holds.list()))


@router.delete("/v1/wrap/holds/{hold_id}")
async def release_hold(
    caller: HoldsByPrefix, governor: TheGovernor, hold_id: str, dry_run: bool = False
) -> Hold:
    """Release a hold. `starts` lists the erasures that were waiting for it. A dry run only lists them."""

    def release() -> Hold:
        caller.require_hold(governor.holds, hold_id)
        return governor.holds.release(hold_id, dry_run=dry_run)

    return await to_its_end(governor, caller.name, release)
