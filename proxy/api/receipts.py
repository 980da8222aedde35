"""Receipts: their form over HTTP, and fetching them. Each goes out exactly as it verifies."""

from dataclasses import asdict, dataclass
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from ...governance import Governor
from ...governance import Receipt as SignedReceipt
from ...governance.attention.concerns import Concern
from ...governance.attention.vendor_request import VendorRequest
from ...governance.reach import Reach
from ...governance.receipts.filing import Selection
from ...governance.receipts.receipt import ReceiptDocument
from .auth import Admin, Auditor, ReceiptReader
from .inputs import AboutSubjectOrScope, Body, Subject
from .work import TheGovernor

router = APIRouter(tags=["receipts"])
_Page = Annotated[Selection, Depends()]


class CorrectionBlock(BaseModel):
    memory: str = Field(description="The memory's keyed reference.")
    write: int | None = Field(description="The log's entry for the new text, if one was sent.")
    new_text_found: bool | None


class ScopeBlock(BaseModel):
    field: str = Field(description="The field whose value the receipt is about, such as `run_id`.")
    people: int


class ReviewBlock(BaseModel):
    terms: str | None = Field(description="A commitment. Null if the review was of inferred memories.")
    found: int
    redacted: int
    erased: int
    kept: int
    held: int
    unreviewed: int
    failed: int
    outdated: int
    receipts: list[str] = Field(description="The receipts of the memories that it changed.")
    read: list[str] = Field(description="The instances that it read itself.")
    since: int = Field(description="The log's size when its last pass began.")
    relies_on: list[str] = Field(description="The earlier reviews of other instances.")


@dataclass(frozen=True, kw_only=True)
class Receipt(ReceiptDocument):
    """A signed receipt."""

    correction: CorrectionBlock | None = None
    review: ReviewBlock | None = None
    scope: ScopeBlock | None = None


class NotVerified(BaseModel):
    code: Literal["unknown", "still_present"]
    detail: Receipt


class ForVendor(Body):
    subject_ids: list[Subject] = Field(default=[], fail_fast=True, description="By default, everybody.")
    store: str | None = Field(None, description="A store's name. Needed only if several are waiting.")


def data_found_header(receipt: SignedReceipt) -> dict[str, str]:
    """Return the header that says which of the receipt's ids had data. It names no id: proxies log it."""
    return {"quietus-data-found": ", ".join("true" if each.data_found else "false" for each in receipt.ids)}


@router.get("/v1/wrap/receipts/{certificate_id}", response_model=Receipt)
def receipt(caller: ReceiptReader, governor: TheGovernor, certificate_id: str) -> JSONResponse:
    """One receipt, whatever its verdict. Needs the role `read`, `desk` or `auditor`."""
    found = caller.receipt(governor.receipt(certificate_id))
    return JSONResponse(found.to_dict(), headers=data_found_header(found))


@router.get("/v1/wrap/receipts", response_model=list[Receipt])
def receipts_by_query(
    caller: ReceiptReader,
    governor: TheGovernor,
    subject_id: Annotated[str, Query()],
    page: _Page,
    scope: str | None = None,
) -> JSONResponse:
    """One subject's receipts, oldest first. Needs the role `read`, `desk` or `auditor`."""
    return _of_subject(caller, governor, subject_id, scope, page)


@router.post("/v1/wrap/receipts", response_model=list[Receipt])
def receipts(
    caller: ReceiptReader, governor: TheGovernor, body: AboutSubjectOrScope, page: _Page
) -> JSONResponse:
    """The same, with the id kept out of access logs."""
    return _of_subject(caller, governor, body.subject_id, body.scope, page)


def _of_subject(
    caller: Reach, governor: Governor, subject: str | int, scope: str | None, page: Selection
) -> JSONResponse:
    caller.require_subject(subject, scope)
    found = governor.receipts(subject, scope=scope, **asdict(page))
    return JSONResponse([each.to_dict() for each in found if caller.sees_receipt(each)])


@router.get("/v1/wrap/all-receipts", response_model=list[Receipt])
def all_receipts(_: Auditor, governor: TheGovernor, page: _Page) -> JSONResponse:
    """Everyone's receipts, oldest first. They name people, so this needs the role `auditor`."""
    return JSONResponse([each.to_dict() for each in governor.receipts(**asdict(page))])


@router.get("/v1/wrap/attention")
def attention(_: Admin, governor: TheGovernor) -> list[Concern]:
    """What needs attention, the most urgent first. Needs the role `admin`."""
    return governor.attention()


@router.post("/v1/wrap/vendor-request")
def vendor_request(_: Admin, governor: TheGovernor, body: ForVendor) -> VendorRequest:
    """The request for a store's vendor to delete what its API cannot. Needs the role `admin`."""
    return governor.vendor_request(body.subject_ids, store=body.store)
