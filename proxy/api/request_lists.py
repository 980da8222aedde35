"""Importing lists of requests. Every route needs the role `admin`."""

from dataclasses import asdict
from functools import partial
from typing import Literal

import fastapi
from fastapi import APIRouter
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from ...governance.requests.desk import Intake
from ...governance.requests.intake.lists import import_list
from ...governance.requests.intake.tables import ListError
from .auth import Admin
from .errors import Error, documented
from .work import TheGovernor, to_its_end

router = APIRouter(tags=["requests"], responses=documented({409: "The request does not allow that."}))

_RAW_FILE = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


class BadRow(BaseModel):
    line: int
    problem: str


class BadList(Error):
    rows: list[BadRow] = Field(default=[], description="Present if the file was read, and rows are bad.")


@router.post(
    "/v1/wrap/requests/import",
    response_model=Intake,
    responses={422: {"model": BadList, "description": "Bad input. No row was taken."}},
    openapi_extra={"requestBody": {"required": True, "content": _RAW_FILE}},
)
async def import_requests(
    actor: Admin,
    governor: TheGovernor,
    http: fastapi.Request,
    filename: str = "list.csv",
    date_order: Literal["dmy", "mdy"] | None = None,
    encoding: str | None = None,
    regulation: str = "GDPR",
) -> JSONResponse:
    """Import a CSV or xlsx file of up to 50 MB, which is sent as the body.

    Either every row is taken, or none is and `rows` names the bad ones. Imported requests wait until
    someone runs them.
    """
    read = partial(import_list, governor.requests, await http.body(), filename)
    try:
        intake = await to_its_end(
            governor, actor, partial(read, date_order=date_order, encoding=encoding, regulation=regulation)
        )
    except ListError as error:
        rows = [{"line": line, "problem": problem} for line, problem in error.rows]
        detail = "the list has bad rows, so none was taken"
        return JSONResponse({"code": error.code, "detail": detail, "rows": rows}, 422)
    return JSONResponse(asdict(intake))
