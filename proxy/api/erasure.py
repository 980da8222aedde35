"""Forget, recheck and readmit. A receipt comes with 200 only if it is verified."""

from functools import partial
from typing import Annotated, Any, cast

from fastapi import APIRouter, Depends, Header, Query
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from ...governance import Governor, Preview, Receipt, Verdict
from ...governance.erasure.idempotency import ReceiptSupersededError, once
from ...governance.reach import Reach
from ...governance.subjects import MAX_ALIASES, alias_texts, in_scope, subject_text
from ...governance.validation import DEFAULT_TIMEOUT, MAX_TIMEOUT
from . import receipts
from .auth import Admin, AdminByPrefix
from .errors import documented, error_response
from .inputs import (
    SUBJECT_IN_PATH,
    AboutSubject,
    AboutSubjectOrScope,
    Body,
    ScopeField,
    Subject,
    SubjectInPath,
    merged,
)
from .work import TheGovernor, to_its_end

router = APIRouter(tags=["erasure"])


class ReadmitOptions(Body):
    scope: ScopeField = None


class RecheckOptions(Body):
    timeout: float = Field(default=float(DEFAULT_TIMEOUT), ge=0, le=MAX_TIMEOUT, description="In seconds.")


class ScopedOptions(RecheckOptions, ReadmitOptions):
    pass


class ForgetOptions(ScopedOptions):
    requested_by: str = "system"
    aliases: list[Subject] = Field(default=[], max_length=MAX_ALIASES, examples=[[]])
    derived: bool = Field(default=False, description="Also erase what was derived, under other subjects.")
    dry_run: bool = False
    expected_manifest: str | None = Field(default=None, description="A dry run's `manifest_hash`.")


class Forget(ForgetOptions, AboutSubject):
    model_config = {"json_schema_extra": {"examples": [{"subject_id": "u1", "dry_run": True}]}}  # noqa: RUF012


class Recheck(ScopedOptions, AboutSubject):
    pass


class Readmission(BaseModel):
    readmitted: bool = Field(description="False if the subject was not fenced.")


_Timeout = Annotated[float | None, Query(ge=0, le=MAX_TIMEOUT)]


async def _forget_query(
    scope: str | None = None,
    requested_by: str | None = None,
    derived: bool | None = None,
    dry_run: bool | None = None,
    expected_manifest: str | None = None,
    timeout: _Timeout = None,
) -> dict[str, Any]:
    return {
        "scope": scope,
        "requested_by": requested_by,
        "derived": derived,
        "dry_run": dry_run,
        "expected_manifest": expected_manifest,
        "timeout": timeout,
    }


_ForgetQuery = Annotated[dict[str, Any], Depends(_forget_query)]
_Key = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        min_length=1,
        max_length=255,
        description="The same key and request get the same receipt, while it holds.",
    ),
]
_NOT_VERIFIED: dict[int | str, dict[str, Any]] = {
    409: {"model": receipts.NotVerified, "description": "Not verified. The receipt says why."}
}
_RECHECK: dict[str, Any] = {"response_model": receipts.Receipt, "responses": _NOT_VERIFIED}
_FORGET: dict[str, Any] = {
    "response_model": receipts.Receipt | Preview,
    "responses": _NOT_VERIFIED
    | documented(
        {
            410: "The Idempotency-Key's receipt no longer holds.",
            412: "The data changed since the dry run.",
            423: "A legal hold.",
        }
    ),
}


@router.post("/v1/wrap/forget", **_FORGET)
async def forget(
    caller: AdminByPrefix, governor: TheGovernor, query: _ForgetQuery, body: Forget, key: _Key = None
) -> JSONResponse:
    """Erase a person or a scope from every store, and read them back. Needs the role `admin`."""
    subject = subject_text(body.subject_id)
    return await to_its_end(
        governor, caller.name, partial(_forget, caller, governor, subject, merged(body, query), key)
    )


@router.post(f"/v1/wrap/forget/{SUBJECT_IN_PATH}", **_FORGET)
async def forget_by_path(
    caller: AdminByPrefix,
    governor: TheGovernor,
    subject: SubjectInPath,
    query: _ForgetQuery,
    body: ForgetOptions | None = None,
    key: _Key = None,
) -> JSONResponse:
    """The same, with the id in the path, where access logs may keep it."""
    options = merged(body or ForgetOptions(), query)
    return await to_its_end(governor, caller.name, partial(_forget, caller, governor, subject, options, key))


@router.post("/v1/wrap/recheck", **_RECHECK)
async def recheck(
    caller: AdminByPrefix,
    governor: TheGovernor,
    body: Recheck,
    timeout: _Timeout = None,
    scope: str | None = None,
) -> JSONResponse:
    """Look again, under a receipt that follows the last. Needs the role `admin`."""
    return await _recheck(
        caller, governor, body.subject_id, merged(body, {"timeout": timeout, "scope": scope})
    )


@router.post(f"/v1/wrap/recheck/{SUBJECT_IN_PATH}", **_RECHECK)
async def recheck_by_path(
    caller: AdminByPrefix,
    governor: TheGovernor,
    subject: SubjectInPath,
    body: ScopedOptions | None = None,
    timeout: _Timeout = None,
    scope: str | None = None,
) -> JSONResponse:
    """The same, with the id in the path."""
    return await _recheck(
        caller, governor, subject, merged(body or ScopedOptions(), {"timeout": timeout, "scope": scope})
    )


@router.post("/v1/wrap/readmit")
async def readmit(actor: Admin, governor: TheGovernor, body: AboutSubjectOrScope) -> Readmission:
    """Let a person who came back write again. Needs the role `admin`."""
    return Readmission(
        readmitted=await to_its_end(
            governor, actor, partial(governor.readmit, body.subject_id, scope=body.scope)
        )
    )


@router.post(f"/v1/wrap/readmit/{SUBJECT_IN_PATH}")
async def readmit_by_path(
    actor: Admin,
    governor: TheGovernor,
    subject: SubjectInPath,
    body: ReadmitOptions | None = None,
    scope: str | None = None,
) -> Readmission:
    """The same, with the id in the path."""
    scope = merged(body or ReadmitOptions(), {"scope": scope}).scope
    return Readmission(
        readmitted=await to_its_end(governor, actor, partial(governor.readmit, subject, scope=scope))
    )


def _forget(
    caller: Reach, governor: Governor, subject: str, asked: ForgetOptions, key: str | None
) -> JSONResponse:
    caller.require_unlimited(derived=asked.derived)
    caller.require_person(subject, asked.aliases, asked.scope)
    caller.require_own_rows()
    subject = subject_text(in_scope(subject, asked.scope))
    options = asked.model_dump(exclude={"subject_id", "dry_run", "derived", "scope"})
    if asked.derived:
        options["derived"] = True
    options["aliases"] = alias_texts(asked.aliases)
    if asked.dry_run:
        return JSONResponse(governor.forget(subject, dry_run=True, **options).to_dict())

    def erase() -> Receipt:
        return cast(Receipt, governor.forget(subject, dry_run=False, **options))

    if key is None:
        return by_verdict(erase())
    try:
        receipt, replayed = once(governor.ledger, key, subject, options, asked.timeout, erase)
    except ReceiptSupersededError as superseded:
        return error_response(410, superseded.code, str(superseded))
    return by_verdict(receipt, {"idempotent-replayed": "true"} if replayed else None)


async def _recheck(
    caller: Reach, governor: Governor, subject: str | int, asked: ScopedOptions
) -> JSONResponse:
    def look() -> Receipt:
        caller.require_person(subject, scope=asked.scope)
        caller.require_own_rows()
        for earlier in governor.receipts(subject) if caller.has_prefix else ():
            caller.receipt(earlier)  # A recheck is for all the ids, and the derived data, of what it follows.
            caller.require_unlimited(derived=earlier.derived and earlier.derived.requested)
        return governor.recheck(subject, scope=asked.scope, timeout=asked.timeout)

    return by_verdict(await to_its_end(governor, caller.name, look))


def by_verdict(receipt: Receipt, headers: dict[str, str] | None = None) -> JSONResponse:
    headers = receipts.data_found_header(receipt) | (headers or {})
    if receipt.verdict is Verdict.VERIFIED:
        return JSONResponse(receipt.to_dict(), headers=headers)
    return error_response(409, receipt.verdict, receipt.to_dict(), headers)
