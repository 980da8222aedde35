"""The remedies for a store that keeps receipts from being verified. Each needs the role `admin`."""

from functools import partial

from fastapi import APIRouter
from pydantic import BaseModel, Field

from ...governance.scrub.procedure import ScrubReport
from ...governance.sealing.procedure import SealReport
from ...governance.stores.roster import Instance
from .auth import Admin, Auditor
from .erasure import RecheckOptions
from .inputs import Body
from .work import TheGovernor, to_its_end

router = APIRouter(tags=["stores"])


class Retirement(Body):
    instance: str


class ScrubOptions(RecheckOptions):
    dry_run: bool = Field(False, description="Only say what would be done, and what it would lock.")
    sole_writer: bool = Field(False, description="Your word that every writer goes through Quietus.")


class UnsealOptions(RecheckOptions):
    dry_run: bool = Field(False, description="Only count the rows.")


class SealOptions(UnsealOptions):
    sole_writer: bool = Field(False, description="Your word, for the scrub, that no writer passes Quietus.")


class StoreCheck(BaseModel):
    store: str
    problem: str | None


@router.get("/v1/wrap/stores")
def list_stores(_: Auditor, governor: TheGovernor) -> list[Instance]:
    """List the instances that the ledger knows. An auditor may too."""
    return governor.instances()


@router.post("/v1/wrap/stores/check")
async def check_stores(actor: Admin, governor: TheGovernor, body: RecheckOptions) -> list[StoreCheck]:
    """Write, see, erase and read back a throwaway subject in each store."""
    checkups = await to_its_end(governor, actor, partial(governor.doctor, timeout=body.timeout))
    return [StoreCheck(store=each.store, problem=each.problem) for each in checkups]


@router.post("/v1/wrap/stores/retire")
async def retire_store(actor: Admin, governor: TheGovernor, body: Retirement) -> dict[str, str]:
    """Record that an instance's copies are destroyed, so that receipts stop waiting for it."""
    await to_its_end(governor, actor, partial(governor.retire, body.instance))
    return {"retired": body.instance}


@router.post("/v1/wrap/stores/retire-dead")
async def retire_dead_stores(actor: Admin, governor: TheGovernor) -> dict[str, list[str]]:
    """Record that the own copies of every dead process are destroyed, and list those instances."""
    return {"retired": await to_its_end(governor, actor, governor.retire_dead)}


@router.post("/v1/wrap/stores/purge-orphans")
async def purge_orphans(actor: Admin, governor: TheGovernor) -> dict[str, int]:
    """Remove the history whose owner nobody can tell, and count each store's rows. Any hold refuses it."""
    return await to_its_end(governor, actor, governor.purge_orphans)


@router.post("/v1/wrap/scrub")
async def scrub(actor: Admin, governor: TheGovernor, body: ScrubOptions) -> list[ScrubReport]:
    """Have each store rewrite the storage that keeps deleted rows. Each report has its own `status`."""
    return await to_its_end(governor, actor, partial(governor.scrub, **body.model_dump()))


@router.post("/v1/wrap/seal")
async def seal(actor: Admin, governor: TheGovernor, body: SealOptions) -> list[SealReport]:
    """Seal the older rows of each store that has `seal`, and scrub it. Each report has its own `problem`."""
    return await to_its_end(governor, actor, partial(governor.seal, **body.model_dump()))


@router.post("/v1/wrap/unseal")
async def unseal(actor: Admin, governor: TheGovernor, body: UnsealOptions) -> list[SealReport]:
    """Put every row of each sealed store back in the clear."""
    return await to_its_end(governor, actor, partial(governor.unseal, **body.model_dump()))
