"""The auditor's routes: the ledger's key, its checkpoint, consistency proofs and verification."""

from dataclasses import asdict
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from fastapi.responses import JSONResponse, PlainTextResponse
from pydantic import BaseModel, Field

from ...governance import InvalidInputError
from ...ledger.tlog.checkpoint import Checkpoint
from ...ledger.tlog.note import to_base64
from ...ledger.verify import faults
from .auth import Verifier
from .errors import error_response
from .schemas import model_of
from .work import TheGovernor

router = APIRouter(tags=["audit"])

Verification = model_of(faults.Verification, "Verification", properties=["ok"])


class Damaged(BaseModel):
    code: Literal["ledger_damaged"]
    detail: Verification  # type: ignore[valid-type]


class Consistency(BaseModel):
    old_size: int = Field(serialization_alias="from")
    size: int = Field(serialization_alias="to")
    proof: list[str] = Field(description="RFC 6962's hashes, in base64.")
    checkpoint: str | None = Field(description="The signed checkpoint at `to`, if that is the latest.")


@router.get("/v1/wrap/key", response_class=PlainTextResponse)
def key(governor: TheGovernor) -> PlainTextResponse:
    """Return the public verifier key, as a C2SP vkey. Needs no token."""
    return PlainTextResponse(governor.ledger.verifier_key)


@router.get("/v1/wrap/checkpoint", response_class=PlainTextResponse)
def checkpoint(governor: TheGovernor) -> PlainTextResponse:
    """Return the latest signed checkpoint. A copy that is kept elsewhere is an anchor. Needs no token."""
    return PlainTextResponse(governor.ledger.checkpoint())


@router.get("/v1/wrap/consistency")
def consistency(
    governor: TheGovernor,
    old_size: Annotated[int, Query(alias="from", ge=1, description="An earlier checkpoint's size.")],
    size: Annotated[int | None, Query(alias="to", ge=1, description="Default: the latest size.")] = None,
) -> Consistency:
    """Return the proof that the log at `to` entries extends the log at `from`. Needs no token."""
    note = governor.ledger.checkpoint()
    latest = Checkpoint.open(note, governor.ledger.trusted).size
    if not old_size <= (size := size or latest) <= latest:
        raise InvalidInputError(f"from and to must be in order, and at most the log's size, {latest}")
    proof = [to_base64(each) for each in governor.ledger.consistency_proof(old_size, size)]
    return Consistency(old_size=old_size, size=size, proof=proof, checkpoint=note if size == latest else None)


@router.get(
    "/v1/audit/verify",
    response_model=Verification,
    responses={409: {"model": Damaged, "description": "The ledger has faults."}},
)
def verify(_: Verifier, governor: TheGovernor) -> JSONResponse:
    """Check the whole ledger against its own key. Needs the role `read` or `auditor`."""
    found = governor.ledger.verify()
    report = {"ok": found.ok, **asdict(found)}
    return JSONResponse(report) if found.ok else error_response(409, "ledger_damaged", report)
