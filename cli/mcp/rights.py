"""The MCP tools for the request desk, and for the requests that are no whole erasure.

Whatever destroys is a dry run by default. No tool decides about a bystander's data, lifts a restriction, or
hands a request to the schedule: those are for a person to do.
"""

from dataclasses import asdict
from datetime import date
from typing import Any

from pydantic import Field

from ...governance import InvalidInputError, Receipt, Verdict
from ...governance.approvals import actions
from ...governance.auth import Limit, Role
from ...governance.correction import FoundMemory, correct
from ...governance.errors import MemoryChangedError
from ...governance.mentions.scan import SCAN_TIMEOUT
from ...governance.requests import answers
from ...governance.requests.model import WAITING, Regulation, RequestKind
from ...governance.validation import DEFAULT_TIMEOUT
from .tools import AboutSubject, Answer, Session, Tool

_DRY_RUN = "Pass false only once the person in charge has confirmed it."
_SECONDS = "Seconds to wait for the stores."


class Requests(Tool):
    """List the register's requests by due date."""

    role = Role.DESK
    honours = Limit.PREFIX
    only_open: bool = True
    kind: RequestKind | None = None
    search: str | None = Field(None, description="A part of a reference, a name, an email or an id.")
    offset: int = Field(0, ge=0)
    limit: int = Field(50, ge=1, le=1000)

    def run(self, session: Session) -> Answer:
        desk, status = session.governor.requests, WAITING if self.only_open else None
        wanted: dict[str, Any] = {"status": status, "kind": self.kind, "search": self.search}
        found = session.reach.requests(desk, self.offset, self.limit, **wanted)
        total = session.reach.count_requests(desk, **wanted)
        return {"total": total, "requests": [each.to_dict() for each in found]}


class SubmitRequest(Tool):
    """Enter a person's request, with its deadline. Nothing is done until somebody runs or answers it."""

    role = Role.DESK
    honours = Limit.PREFIX
    effect = "adds"
    reference: str = Field(description="Such as a ticket's number. Entering it again changes nothing.")
    kind: RequestKind = Field(description="`erasure` is of everything. For only some of it, use `memories`.")
    subject_id: str | int | None = None
    email: str | None = None
    name: str | None = None
    received: date | None = Field(None, description="By default, today.")
    regulation: Regulation = Regulation.GDPR
    scope: str | None = Field(None, description="Of a `scope` request: the field, such as run_id.")

    def run(self, session: Session) -> Answer:
        session.reach.require_submission(self.subject_id, self.kind, self.scope, self.email)
        entered = session.governor.requests.submit(**self.model_dump())
        return {"request": session.reach.request(entered).to_dict()}


class RunRequest(Tool):
    """Preview a request. With dry_run false and the preview's confirmation, erase or restrict as it asks."""

    effect = "destroys"
    reference: str
    dry_run: bool = Field(True, description=_DRY_RUN)
    confirmation: str | None = Field(None, description="A dry run's. Needed if dry_run is false.")
    timeout: float = Field(DEFAULT_TIMEOUT, description=_SECONDS)

    def run(self, session: Session) -> Answer:
        desk = session.governor.requests
        if not (self.dry_run or self.confirmation):
            raise InvalidInputError("make a dry run first, and pass its confirmation")
        if not self.dry_run and desk.get(self.reference).kind.is_delivered:
            raise InvalidInputError("a person must hand this answer over: use the console or `requests run`")
        expected = None if self.dry_run else {self.reference: self.confirmation or ""}
        ran = list(desk.run([self.reference], dry_run=self.dry_run, timeout=self.timeout, expected=expected))
        answer = ran[0] if ran else answers.Answer(desk.get(self.reference))
        ok = self.dry_run or answer.request.status == "done"
        return {"ok": ok, "dry_run": self.dry_run, **answer.to_dict()}


class FindMemories(AboutSubject):
    """List or search a person's memories with their ids, to choose some to correct or erase."""

    query: str | None = Field(None, description="Without one, all of them.")
    limit: int | None = Field(None, description="By default, 20 with a query.")

    def run(self, session: Session) -> Answer:
        return {"memories": [each.to_dict() for each in session.governor.find_memories(**self.model_dump())]}


class _ChangesMemories(AboutSubject):
    effect = "destroys"
    reference: str | None = Field(None, description="The request that this answers, if there is one.")
    more: bool = Field(False, description="Leave that request open for another answer.")
    dry_run: bool = Field(True, description=_DRY_RUN)
    timeout: float = Field(DEFAULT_TIMEOUT, description=_SECONDS)

    def shown(self, session: Session, memory_ids: list[str]) -> list[FoundMemory]:
        """Return these memories as they are now, or raise unless each is this person's."""
        listed = session.governor.find_memories(self.subject_id, timeout=self.timeout)
        found = [each for each in listed if each.memory_id in memory_ids]
        if {each.memory_id for each in found} != set(memory_ids):
            raise InvalidInputError("not every id is among this person's memories: use find_memories")
        return found

    def require_own_request(self, session: Session) -> None:
        [subject] = session.governor.store_set.ids(self.subject_id)
        if self.reference and subject not in session.governor.requests.get(self.reference).subject_ids:
            raise InvalidInputError("this request is not about this subject_id")


class Correct(_ChangesMemories):
    """Preview a memory's correction. With dry_run false, replace its text and erase its old versions."""

    memory_id: str
    text: str = Field(description="What the memory should say.")
    expected: str = Field(description="What it says now. If it has changed, nothing is done.")

    def run(self, session: Session) -> Answer:
        governor, change = session.governor, (self.memory_id, self.text, self.expected)
        self.require_own_request(session)
        if self.dry_run:
            if (found := self.shown(session, [self.memory_id]))[0].text != self.expected:
                raise MemoryChangedError("the memory's text is not the one that was expected: read it again")
            return _previewed(found)
        if self.reference:
            desk = governor.requests
            return _at_desk(
                desk.answer_correction(self.reference, *change, more=self.more, timeout=self.timeout)
            )
        [subject] = governor.store_set.ids(self.subject_id)
        governor.approvals.ask_if_needed(
            lambda: actions.Correct(*change, None, session.actor, subject_id=subject), self.timeout
        )
        return _signed(
            correct(
                governor.store_set, *change, subject=subject, requested_by=session.actor, timeout=self.timeout
            )
        )


class ForgetMemories(_ChangesMemories):
    """Preview the erasure of some of a person's memories. With dry_run false, erase them for good."""

    memory_ids: list[str] = Field(min_length=1)

    def run(self, session: Session) -> Answer:
        governor, ids = session.governor, self.memory_ids
        self.require_own_request(session)
        if self.dry_run:
            return _previewed(self.shown(session, ids))
        if self.reference:
            desk = governor.requests
            return _at_desk(desk.answer_memories(self.reference, ids, more=self.more, timeout=self.timeout))
        return _signed(
            governor.forget_memories(self.subject_id, ids, requested_by=session.actor, timeout=self.timeout)
        )


class Restrict(AboutSubject):
    """Keep a person's data, or one memory, and stop its use. Only a person can lift that again."""

    effect = "adds"
    reason: str = Field(description="Name nobody in it.")
    aliases: list[str | int] = Field([], description="This person's other ids.")
    memory_id: str | None = None

    def run(self, session: Session) -> Answer:
        placed = session.governor.restrict(self.subject_id, **self.model_dump(exclude={"subject_id"}))
        doubt = "" if placed.data_found else " The ledger has no write under this id: check its spelling."
        return {"summary": f"Restricted.{doubt}", "restriction": asdict(placed)}


class Restrictions(Tool):
    """The restrictions in force: one person's, or everybody's."""

    subject_id: str | int | None = None

    def run(self, session: Session) -> Answer:
        return {"restrictions": list(map(asdict, session.governor.restrictions(self.subject_id)))}


class Mentions(AboutSubject):
    """Other people's memories that name a person. Nothing is changed: a person must review the hits."""

    terms: list[str] = Field(description="Names, emails or other words.")
    timeout: float = Field(SCAN_TIMEOUT, description=_SECONDS)

    def run(self, session: Session) -> Answer:
        found = session.governor.mentions(self.subject_id, self.terms, timeout=self.timeout)
        return {"mentions": list(map(asdict, found)), "gaps": found.gaps}


class Reads(AboutSubject):
    """Who read a person's data, and when. Nothing is known before `since`, or during the `gaps`."""

    def run(self, session: Session) -> Answer:
        return session.governor.reads(self.subject_id).to_dict()


def _previewed(found: list[FoundMemory]) -> Answer:
    memories = [each.to_dict() for each in found]
    return {
        "summary": "Dry run: nothing was changed.",
        "dry_run": True,
        "verdict": None,
        "memories": memories,
    }


def _signed(receipt: Receipt) -> Answer:
    is_verified = receipt.verdict is Verdict.VERIFIED
    summary = "Done, and read back. The person's other data stays."
    return {
        "summary": summary if is_verified else f"This proves nothing. {receipt.downstream_error}.",
        "dry_run": False,
        "verdict": receipt.verdict,
        "receipt": receipt.to_dict(),
    }


def _at_desk(answer: answers.Answer) -> Answer:
    """Any obstacle is a failure, even that the request was already done: this change was then not made."""
    signed = _signed(answer.receipt) if answer.receipt else {}
    stopped = {"ok": False, "summary": answer.problem} if answer.obstacle else {}
    return {**signed, **stopped, "request": answer.request.to_dict()}


TOOLS: dict[str, type[Tool]] = {
    "requests": Requests,
    "submit_request": SubmitRequest,
    "run_request": RunRequest,
    "find_memories": FindMemories,
    "correct": Correct,
    "forget_memories": ForgetMemories,
    "restrict": Restrict,
    "restrictions": Restrictions,
    "mentions": Mentions,
    "reads": Reads,
}
