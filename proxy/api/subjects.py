"""The routes that show a person's data and its history. All need the role `admin`."""

from typing import Any, Literal

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse
from pydantic import Field

from ...governance.export import Export
from ...governance.history.queries import AsOf, Axis, Provenance
from ...governance.history.timeline import Event
from ...governance.requests.reads_report import ReadsReport
from ...governance.subjects import MAX_ALIASES
from .auth import Admin, AdminByPrefix
from .erasure import RecheckOptions
from .errors import documented
from .inputs import AboutSubject, AboutSubjectOrScope, Body, Subject
from .openapi.exports import ExportDocument
from .work import TheConfig, TheGovernor, to_its_end

router = APIRouter(tags=["subjects"])

OR_A_PAGE: dict[int | str, dict[str, Any]] = {200: {"content": {"text/html": {}}}}


class ExportOptions(RecheckOptions):
    format: Literal["json", "page"] = "json"


class Access(AboutSubject, ExportOptions):
    aliases: list[Subject] = Field(default=[], max_length=MAX_ALIASES, examples=[[]])


class AboutMemory(Body):
    memory_id: str | int
    store: str | None = Field(None, description="A store's name. Needed only if several have an id.")


class Moment(AboutSubject):
    at: str = Field(description="A date, or a time with its zone.", examples=["2026-03-01"])
    axis: Axis = "recorded"
    known_at: str | None = Field(None, description="In valid time: leave out what was recorded later.")


@router.post("/v1/wrap/export", response_model=ExportDocument, responses=OR_A_PAGE)
async def export(caller: AdminByPrefix, governor: TheGovernor, config: TheConfig, body: Access) -> Response:
    """Return what each store holds on a person, with its history. `complete` is false if a read failed."""

    def read() -> Response:
        caller.require_person(body.subject_id, body.aliases)
        caller.require_own_rows()
        made = governor.export(**body.model_dump(exclude={"format"}))
        return as_page(made.to_html(issuer=config.issuer)) if body.format == "page" else exported(made)

    return await to_its_end(governor, caller.name, read)


@router.post("/v1/wrap/timeline")
def timeline(_: Admin, governor: TheGovernor, body: AboutSubjectOrScope) -> list[Event]:
    """Return what the ledger says was done to a subject's data, oldest first."""
    return governor.timeline(body.subject_id, scope=body.scope)


@router.post("/v1/wrap/provenance", responses=documented({404: "No write names this memory."}))
def provenance(_: Admin, governor: TheGovernor, body: AboutMemory) -> Provenance:
    """Return a memory's versions, with who wrote each one."""
    return governor.provenance(body.memory_id, store=body.store)


@router.post("/v1/wrap/as-of")
def as_of(_: Admin, governor: TheGovernor, body: Moment) -> AsOf:
    """Return a subject's memories as they were at a moment, in recorded time or in valid time."""
    return governor.as_of(body.at, subject_id=body.subject_id, axis=body.axis, known_at=body.known_at)


def exported(made: Export | ReadsReport) -> Response:
    return Response(made.to_json(), media_type="application/json", headers={"cache-control": "no-store"})


def as_page(page: str) -> HTMLResponse:
    policy = "default-src 'none'; style-src 'unsafe-inline'"
    return HTMLResponse(page, headers={"content-security-policy": policy, "cache-control": "no-store"})
