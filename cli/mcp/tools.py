"""The MCP tools. A class's fields are the tool's arguments, and its docstring is what the agent reads.

No field names an actor or a path.
"""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from ...governance import Governor, InvalidInputError, Preview, Receipt, Verdict, portable, provenance
from ...governance.auth import Limit, Needed, Role
from ...governance.evidence import write_evidence
from ...governance.reach import Reach
from ...governance.stores.governed import GovernedStore
from ...governance.validation import DEFAULT_TIMEOUT
from ..status import Status
from ..views import outcome

Answer = dict[str, Any]


@dataclass(frozen=True)
class Session:
    governor: Governor
    actor: str
    evidence_folder: Path | None
    reach: Reach
    claimed: bool = False
    """No token proves the actor's name."""


class Tool(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)
    role: ClassVar[Needed] = Role.ADMIN
    honours: ClassVar[Limit] = Limit.NONE
    """The limits that `run` keeps to. A token with any other is refused."""
    effect: ClassVar[Literal["reads", "adds", "destroys"]] = "reads"

    def run(self, session: Session) -> Answer:
        raise NotImplementedError

    @staticmethod
    def failed(answer: Answer) -> bool:
        """A result that no client may take for a success."""
        return answer.get("ok") is False or answer.get("verdict") not in (None, Verdict.VERIFIED)


class AboutSubject(Tool):
    subject_id: str | int = Field(description="The person's id in the stores.")


class _InStore(AboutSubject):
    honours = Limit.BOTH
    store: str | None = Field(None, description="A store's name. Needed only if there are several.")

    def chosen(self, session: Session) -> GovernedStore:
        session.reach.require_subject(self.subject_id)
        return session.reach.store(self.store)


class Add(_InStore):
    """Remember something about a person. The write is recorded, and refused if they were forgotten."""

    role = Role.WRITE
    effect = "adds"
    text: str = Field(min_length=1)
    tags: list[str] = Field([], description="For holds and retention rules.")
    source_ref: str | None = Field(None, description="Where it came from, such as a ticket.")
    valid_from: str | None = Field(None, description="Since when it is true: a date, or an RFC 3339 time.")
    derives_from: list[str] = Field([], description="The ids of the memories that it was made from.")
    simulation: str | None = Field(None, description="The name of the test run that it is part of, if any.")

    def run(self, session: Session) -> Answer:
        session.reach.require_unlimited(derives_from=self.derives_from)
        declared = {"tags", "source_ref", "valid_from", "derives_from", "simulation"}
        with provenance(**self.model_dump(include=declared)):
            answer = portable.add(self.chosen(session), self.text, self.subject_id, session.actor)
        return {"upstream": answer}


class Search(_InStore):
    """Search one person's memories."""

    role = Role.READ
    query: str = Field(min_length=1)

    def run(self, session: Session) -> Answer:
        stores, store = session.governor.store_set, self.chosen(session)
        return {
            "upstream": portable.search_for_use(stores, store, self.query, self.subject_id, session.actor)
        }


class Timeline(AboutSubject):
    """What the ledger says was done to a person's data, oldest first."""

    def run(self, session: Session) -> Answer:
        return {"events": [event.to_dict() for event in session.governor.timeline(self.subject_id)]}


class AsOf(AboutSubject):
    """A person's memories at a past time, by the ledger's record. The stores are not asked."""

    at: str = Field(description="An RFC 3339 time, or a date for its first moment in UTC.")
    axis: Literal["recorded", "valid"] = Field("recorded", description="Written by then, or true by then.")
    known_at: str | None = Field(None, description="With the axis valid: use only what was recorded by then.")

    def run(self, session: Session) -> Answer:
        return session.governor.as_of(self.at, **self.model_dump(exclude={"at"})).to_dict()


class Verify(Tool):
    """Check the whole ledger against its own key. This cannot show a rollback, or that anyone was erased."""

    role = (Role.READ, Role.AUDITOR)

    def run(self, session: Session) -> Answer:
        found = session.governor.ledger.verify()
        return {"ok": found.ok, **asdict(found)}


class Checkpoint(Tool):
    """The ledger's latest signed checkpoint, to keep elsewhere as an anchor, and its public key."""

    role = (Role.READ, Role.AUDITOR)
    honours = Limit.BOTH

    def run(self, session: Session) -> Answer:
        ledger = session.governor.ledger
        return {"checkpoint": ledger.checkpoint(), "key": ledger.verifier_key}


class Evidence(Tool):
    """Write a signed bundle for an auditor. `attention` counts the erasures that failed or are overdue."""

    role = Role.AUDITOR
    effect = "adds"
    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$", description="Of its new folder.")
    start: str | None = Field(None, description="The first day, as YYYY-MM-DD in UTC.")
    end: str | None = Field(None, description="The last day, included.")

    def run(self, session: Session) -> Answer:
        if not session.evidence_folder:
            raise InvalidInputError("the server may write no files: start it with --evidence-dir")
        folder = session.evidence_folder / self.name
        made = write_evidence(session.governor.ledger, folder, start=self.start, end=self.end)
        return {"folder": str(folder), **made.to_dict()}


class Forget(AboutSubject):
    """Preview a person's erasure from every store. With dry_run false, erase for good and sign a receipt."""

    effect = "destroys"
    aliases: list[str | int] = Field([], description="This person's other ids.")
    derived: bool = Field(False, description="Also erase what was derived from theirs, under other subjects.")
    scope: str | None = Field(None, description="To erase no user: the id's field, such as run_id.")
    dry_run: bool = Field(True, description="Pass false only once the erasure is confirmed.")
    expected_manifest: str | None = Field(
        None, description="A dry run's manifest_hash: erase only if nothing has changed since."
    )
    timeout: float = Field(DEFAULT_TIMEOUT, description="Seconds to wait for the stores.")

    def run(self, session: Session) -> Answer:
        options = self.model_dump(exclude={"subject_id", "dry_run"}) | {"requested_by": session.actor}
        result = session.governor.forget(self.subject_id, dry_run=self.dry_run, **options)
        return _previewed(result) if isinstance(result, Preview) else _erased(result)


def _previewed(preview: Preview) -> Answer:
    summary = "Dry run: nothing was erased. " + (
        "Data was found." if preview.data_found else "No data was seen."
    )
    if any(copy.found is None for store in preview.stores for copy in store.copies):
        summary += " Some copies could not be read."
    if (derived := preview.derived) and derived.remaining:
        fate = "would be erased too" if derived.requested else "would stay, unless derived is true"
        summary += f" Derived memories under other subjects {fate}: {derived.remaining}."
    if preview.people:
        summary += f" People with data in this scope, who keep the rest: {len(preview.people)}."
    if preview.warning:
        summary += f" {preview.warning}"
    if preview.holds:
        summary += " A legal hold would refuse the erasure."
    return {"summary": summary, "erasure_proven": False, "verdict": None, **preview.to_dict()}


def _erased(receipt: Receipt) -> Answer:
    proven = Status.of_receipt(receipt) is Status.OK
    why = receipt.downstream_error or "Check the id's spelling"
    summary = f"Result: {outcome(receipt)}." + ("" if proven else f" This proves no erasure. {why}.")
    return {
        "summary": f"{summary} {receipt.warning}" if receipt.warning else summary,
        "erasure_proven": proven,
        "verdict": receipt.verdict,
        "dry_run": False,
        "data_found": receipt.data_found,
        "ids": [asdict(each) for each in receipt.ids],
        "receipt": receipt.to_dict(),
    }


TOOLS: dict[str, type[Tool]] = {
    "add": Add,
    "search": Search,
    "timeline": Timeline,
    "as_of": AsOf,
    "verify": Verify,
    "checkpoint": Checkpoint,
    "evidence": Evidence,
    "forget": Forget,
}
