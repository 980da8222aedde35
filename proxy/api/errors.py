"""The errors of Quietus's own routes. Each is `{"code", "detail"}`, and repeats nothing from the caller."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from ...adapters.calls import error_class
from ...governance.two_people import AwaitsApprovalError
from ...ledger import QuietusError
from ..refusals import Refusal, status_of
from .inputs import NOT_JSON


class Error(BaseModel):
    code: str = Field(description="Stable, for programs.")
    detail: str


def documented(meanings: Mapping[int, str]) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Error, "description": meaning} for status, meaning in meanings.items()}


ANY_ROUTE = documented(
    {
        401: "The route needs a token, and it is missing, unknown or revoked.",
        403: "The token's role is too weak.",
        404: "The thing that the request names does not exist.",
        413: "The body is larger than the limit.",
        422: "Bad input. Nothing was touched.",
        428: "It destroys something, and waits for a second person. The header Quietus-Approval has its id.",
        503: "The ledger cannot be read, or cannot record.",
    }
)


def error_response(
    status: int, code: str, detail: Any, headers: Mapping[str, str] | None = None
) -> JSONResponse:
    challenge = {"www-authenticate": "Bearer"} if status == 401 else {}
    return JSONResponse({"code": code, "detail": detail}, status, {**challenge, **(headers or {})})


def refused(error: QuietusError | Refusal) -> JSONResponse:
    waits = {"quietus-approval": error.approval_id} if isinstance(error, AwaitsApprovalError) else None
    return error_response(status_of(error), error.code, str(error), waits)


async def _refused(request: Request, error: QuietusError | Refusal) -> JSONResponse:
    return refused(error)


async def _invalid(request: Request, error: RequestValidationError) -> JSONResponse:
    return error_response(422, "invalid_input", "; ".join(dict.fromkeys(map(_problem, error.errors()))))


def _problem(problem: Mapping[str, Any]) -> str:
    if problem["type"] == "extra_forbidden":
        return "the body has an unknown field: see /v1/wrap/docs"
    if problem["type"] == "json_invalid" or len(problem["loc"]) == 1:
        return NOT_JSON
    return f"{problem['loc'][1]}: {problem['msg']}"


async def _unrouted(request: Request, error: HTTPException) -> JSONResponse:
    if error.status_code == 400:
        return error_response(422, "invalid_input", "the body is not JSON")
    status = HTTPStatus(error.status_code)
    return error_response(status, status.name.lower(), f"{status.phrase}: see /v1/wrap/docs", error.headers)


def unexpected(error: Exception) -> JSONResponse:
    return error_response(500, "unexpected", f"unexpected {error_class(error)}")


async def _unexpected(request: Request, error: Exception) -> JSONResponse:
    return unexpected(error)


HANDLERS = {
    QuietusError: _refused,
    Refusal: _refused,
    RequestValidationError: _invalid,
    HTTPException: _unrouted,
    Exception: _unexpected,
}
