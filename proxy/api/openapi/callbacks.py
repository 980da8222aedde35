"""The callbacks that `governance/jobs/webhooks.py` sends, as OpenAPI's `webhooks`. Nothing serves these."""

from datetime import date, datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Header, Response
from pydantic import BaseModel, Field

from ....governance.requests.model import RequestKind, RequestStatus


class StatusChange(BaseModel):
    reference: str | None = Field(description="Null if the ledger no longer holds it.")
    kind: RequestKind
    status: RequestStatus
    previous_status: RequestStatus
    due: date
    receipts: list[str] = Field(description="The ids of the request's receipts.")


class Doubt(BaseModel):
    receipt: str = Field(description="The id of the recheck's receipt. After a late write, `verified_by`.")
    verified_by: str = Field(description="The id of the verified receipt that is now in doubt.")
    stores: list[str]


class StatusChangedCallback(BaseModel):
    type: Literal["request.status_changed"]
    timestamp: datetime
    data: StatusChange


class DataReturnedCallback(BaseModel):
    type: Literal["alert.data_returned"]
    timestamp: datetime
    data: Doubt


class LateWriteCallback(BaseModel):
    type: Literal["alert.late_write"]
    timestamp: datetime
    data: Doubt


_SIGNATURE = (
    "Per Standard Webhooks: `v1,` and the base64 of the HMAC-SHA256 of `ID.TIMESTAMP.BODY`, under the "
    "endpoint's secret."
)


def _signed(
    webhook_id: Annotated[str, Header(description="The same on every try. Drop repeats by it.")],
    webhook_timestamp: Annotated[str, Header(pattern="^[0-9]+$", description="This try's Unix time.")],
    webhook_signature: Annotated[str, Header(pattern="^v1,", description=_SIGNATURE)],
) -> None:
    """Declare the headers of every callback."""


_ANSWERS: dict[int | str, dict[str, Any]] = {
    200: {"description": "Taken, as with any 2xx. The body is ignored."},
    410: {"description": "The endpoint is sent nothing more until the sidecar restarts."},
    "default": {"description": "The event is sent again later, and not before any `Retry-After`."},
}
router = APIRouter(
    tags=["callbacks"], dependencies=[Depends(_signed)], responses=_ANSWERS, default_response_class=Response
)


@router.post("request.status_changed", operation_id="status_changed")
def status_changed(body: StatusChangedCallback) -> None:
    """A request has changed status. Only the kind `erasure` is of a whole person."""


@router.post("alert.data_returned", operation_id="data_returned")
def data_returned(body: DataReturnedCallback) -> None:
    """A recheck has found data that a verified receipt said was gone."""


@router.post("alert.late_write", operation_id="late_write")
def late_write(body: LateWriteCallback) -> None:
    """A write has ended after a verified receipt."""
