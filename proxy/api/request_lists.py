"""Importing lists of requests, and maps of emails. The role `desk` may import, but keeps no mapping."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

import fastapi
from fastapi import APIRouter, Depends, Query
from fastapi.encoders import jsonable_encoder
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from ...governance import Governor
from ...governance.requests.intake.kept import KeptMappings, mapping_name
from ...governance.requests.intake.lists import Imported, import_list, preview_list
from ...governance.requests.intake.mapping import ListMapping
from ...governance.requests.intake.maps import map_resolver
from ...governance.requests.intake.report import Reading
from ...governance.requests.intake.tables import ListError
from .auth import Admin, Desk, DeskCaller
from .errors import Error, documented
from .work import TheGovernor, to_its_end

router = APIRouter(tags=["requests"], responses=documented({409: "The request does not allow that."}))


class BadRow(BaseModel):
    line: int
    problem: str


class BadList(Error):
    rows: list[BadRow] = Field(default=[], description="Present if the file was read, and rows are bad.")
    reading: Reading | None = None


class MatchedEmails(BaseModel):
    matched: int = Field(description="The open requests with an email that now have an id.")
    unmatched: int


@dataclass
class ListOptions:
    filename: str = "list.csv"
    mapping: Annotated[str | None, Query(description="The name of a kept mapping.")] = None
    column: Annotated[tuple[str, ...], Query(description="`HEADING=FIELD`, or `HEADING=ignore`.")] = ()
    value: Annotated[tuple[str, ...], Query(description="`HEADING:VALUE=MEANING`.")] = ()
    take_status: Annotated[tuple[str, ...], Query(description="Rows with another status are skipped.")] = ()
    date_order: Literal["dmy", "mdy"] | None = None
    encoding: str | None = None
    sheet: str | None = None
    regulation: str | None = None

    def list_mapping(self, governor: Governor) -> ListMapping:
        kept = ListMapping() if self.mapping is None else KeptMappings(governor.ledger).get(self.mapping)
        return kept.with_typed(self.column, self.value).with_options(
            date_order=self.date_order, encoding=self.encoding, sheet=self.sheet, regulation=self.regulation
        )


Options = Annotated[ListOptions, Depends()]

_RAW_FILE = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_takes_file = partial(
    router.post,
    responses={422: {"model": BadList, "description": "Bad input. No row was taken."}},
    openapi_extra={"requestBody": {"required": True, "content": _RAW_FILE}},
)


@_takes_file("/v1/wrap/requests/import", response_model=Imported)
async def import_requests(
    caller: DeskCaller,
    governor: TheGovernor,
    http: fastapi.Request,
    options: Options,
    keep_mapping: Annotated[str | None, Query(description="A name to keep this reading under.")] = None,
) -> Imported | JSONResponse:
    """Import a CSV or xlsx file of up to 50 MB, which is sent as the body.

    Either every row is taken, or none is and `rows` names the bad ones. `reading` says how each column was
    read. Imported requests wait until someone runs them.
    """
    if keep_mapping is not None and not caller.is_admin:
        caller.refuse("keep_mapping needs the role admin")
    data, name = await http.body(), None if keep_mapping is None else mapping_name(keep_mapping)

    def work() -> Imported:
        mapping, take = options.list_mapping(governor), options.take_status
        imported = import_list(governor.requests, data, options.filename, mapping=mapping, take_statuses=take)
        if name:
            KeptMappings(governor.ledger).keep(name, imported.reading.mapping)
        return imported

    try:
        return await to_its_end(governor, caller.name, work)
    except ListError as error:
        return _refused(error)


@_takes_file("/v1/wrap/requests/import/preview")
async def preview_requests(
    actor: Desk, governor: TheGovernor, http: fastapi.Request, options: Options
) -> Reading:
    """Say how a list would be read, and import nothing. It can be imported if `problems` is empty."""
    data = await http.body()

    def work() -> Reading:
        mapping, take = options.list_mapping(governor), options.take_status
        return preview_list(governor.requests, data, options.filename, mapping=mapping, take_statuses=take)

    return await to_its_end(governor, actor, work)


@_takes_file("/v1/wrap/requests/map", response_model=MatchedEmails)
async def match_emails(
    actor: Admin,
    governor: TheGovernor,
    http: fastapi.Request,
    filename: str = "map.csv",
    encoding: str | None = None,
) -> MatchedEmails | JSONResponse:
    """Give each open request the ids that a CSV or xlsx file lists for its email. The file is not kept."""
    data = await http.body()

    def work() -> MatchedEmails:
        found = governor.requests.match_emails(map_resolver(data, filename, encoding=encoding))
        return MatchedEmails(matched=found.matched, unmatched=found.unmatched)

    try:
        return await to_its_end(governor, actor, work)
    except ListError as error:
        return _refused(error)


@router.get("/v1/wrap/list-mappings")
async def list_mappings(actor: Desk, governor: TheGovernor) -> dict[str, ListMapping]:
    """Return the kept mappings, by name."""
    return await to_its_end(governor, actor, KeptMappings(governor.ledger).all)


@router.put("/v1/wrap/list-mappings/{name}")
async def keep_mapping(actor: Admin, governor: TheGovernor, name: str, body: ListMapping) -> ListMapping:
    """Keep a mapping, in place of any other with this name."""
    await to_its_end(governor, actor, partial(KeptMappings(governor.ledger).keep, name, body))
    return body


@router.delete("/v1/wrap/list-mappings/{name}")
async def remove_mapping(actor: Admin, governor: TheGovernor, name: str) -> dict[str, ListMapping]:
    """Remove a kept mapping, if there is one, and return the others."""
    await to_its_end(governor, actor, partial(KeptMappings(governor.ledger).remove, name))
    return await list_mappings(actor, governor)


def _refused(error: ListError) -> JSONResponse:
    rows = [{"line": line, "problem": problem} for line, problem in error.rows]
    body = {"code": error.code, "detail": "the list has bad rows, so none was taken", "rows": rows}
    return JSONResponse(jsonable_encoder({**body, "reading": error.reading}), 422)
