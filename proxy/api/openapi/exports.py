"""The JSON that is handed to a person: an export, or the report of who read their data."""

from typing import Any

from pydantic import BaseModel, Field, create_model

from ....governance.export import Export
from ....governance.history.timeline import Event
from ....governance.reads import Gap, Read
from ..schemas import model_of


class ExportedCopy(BaseModel):
    name: str
    rows: list[Any] = Field(description="As the store gave them.")
    reason: str | None = Field(description="Why rows may be missing.")


class ExportedStore(BaseModel):
    name: str
    kind: str
    instance: str
    copies: list[ExportedCopy]


ExportedEvent: Any = create_model(
    "ExportedEvent",
    __base__=model_of(Event, "TimelineEvent"),
    body=(str | None, Field(None, description="What a write sent, if the ledger keeps it.")),
    texts=(list[str], Field(default_factory=list, description="What it stored, if the ledger keeps that.")),
)
ExportDocument = model_of(
    Export, "Export", version=int, stores=list[ExportedStore], history=list[ExportedEvent]
)


class ReadsReport(BaseModel):
    """Who read a person's data."""

    version: int
    subject_ids: list[str]
    made_at: str
    reads: list[Read]
    since: str | None = Field(description="The list is complete from this time on, but for its gaps.")
    gaps: list[Gap]
    limit: str
