"""Previewing and running many requests in the background. Every route needs the role `admin`."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from ...governance import Governor, NotFoundError
from ...governance.config.deployment import configured_resolver
from ...governance.config.model import Config
from ...governance.requests.batch import Batch, BatchRow, Progress
from ...governance.requests.model import WAITING
from ...governance.validation import DEFAULT_TIMEOUT
from .auth import Admin
from .errors import documented
from .inputs import Body
from .work import TheConfig, TheGovernor, to_its_end

router = APIRouter(tags=["requests"], responses=documented({409: "The batch does not allow that."}))


class NewBatch(Body):
    references: list[str] = Field(default=[], min_length=1, description="Left out, every open request.")


class AboutBatch(Body):
    id: str


class BatchState(BaseModel):
    progress: Progress
    rows: list[BatchRow]


def batch_of(governor: Governor, config: Config) -> Batch:
    return Batch(governor.store_set, configured_resolver(config), DEFAULT_TIMEOUT)


@router.post("/v1/wrap/request-batch")
async def preview_batch(actor: Admin, governor: TheGovernor, config: TheConfig, body: NewBatch) -> Progress:
    """Begin to preview open requests. If a batch is busy, this returns that one."""

    def begin() -> Progress:
        references = body.references or [each.reference for each in governor.requests.list(status=WAITING)]
        return batch_of(governor, config).preview(references)

    return await to_its_end(governor, actor, begin)


@router.get("/v1/wrap/request-batch")
def batch_state(
    _: Admin,
    governor: TheGovernor,
    config: TheConfig,
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int | None, Query(ge=0)] = None,
) -> BatchState:
    """Return the batch's progress, and the requests that it has dealt with."""
    batch = batch_of(governor, config)
    if not (progress := batch.progress()):
        raise NotFoundError("there is no batch")
    return BatchState(progress=progress, rows=batch.rows(offset, limit))


@router.post("/v1/wrap/request-batch/confirm")
async def confirm_batch(actor: Admin, governor: TheGovernor, config: TheConfig, body: AboutBatch) -> Progress:
    """Begin to run the erasure requests, each as it was previewed."""
    return await to_its_end(governor, actor, lambda: batch_of(governor, config).confirm(body.id))


@router.post("/v1/wrap/request-batch/stop")
async def stop_batch(actor: Admin, governor: TheGovernor, config: TheConfig, body: AboutBatch) -> Progress:
    """Stop the batch after the request that it is on."""
    return await to_its_end(governor, actor, lambda: batch_of(governor, config).stop(body.id))
