"""The two-person rule: whether this caller may destroy something now.

The rule is a fact in the ledger, so it binds every process, whatever its own settings. Each procedure that
erases, releases, retires or unseals takes its `clearance` here, so a door that has not asked for an
approval is refused. Whoever is at no door holds the ledger's keys, and is recorded as acting `alone`.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

from ..ledger import Ledger, QuietusError
from ..ledger.transaction import View
from .actor import actor_fields

RULE = "approvals/required"
SCHEDULE = "schedule"
"""The actor of all that the sidecar does by itself."""
WITH_THE_KEYS = "keys"


class ApprovalNeededError(QuietusError):
    """It takes two people, and no second one has approved. Nothing was changed."""

    code = "approval_needed"


class AwaitsApprovalError(ApprovalNeededError):
    """It has been put to a second person. Nothing was changed."""

    code = "awaits_approval"

    def __init__(self, approval_id: str) -> None:
        super().__init__(approval_id)
        self.approval_id = approval_id

    def __str__(self) -> str:
        return f"nothing has changed yet: this waits for a second person to approve {self.approval_id}"


@dataclass(frozen=True)
class Caller:
    """Who is calling. Ledger jobs run on any thread, so take it before committing."""

    at_door: bool = False
    claimed: bool = False
    """No token proves the actor's name."""
    excuse: dict[str, str] | None = None
    """If set, no approval is needed, and these fields record why."""

    @property
    def must_ask(self) -> bool:
        """Whether the caller needs a second person, where the rule is on."""
        return self.at_door and self.excuse is None

    def clearance(self, view: View) -> dict[str, str] | ApprovalNeededError:
        """Return the fields that record by what right the caller destroys something, or the refusal."""
        if not view.fact(RULE):
            return {}
        if self.must_ask:
            return ApprovalNeededError("this takes two people, and nobody has approved it: ask for it again")
        return {"alone": WITH_THE_KEYS} if self.excuse is None else self.excuse


_caller: ContextVar[Caller] = ContextVar("quietus_caller")


def caller() -> Caller:
    """Return the caller. One who acts under a principal's name is at a door, even an unmarked one."""
    known = _caller.get(Caller())
    return replace(known, at_door=known.at_door or "actor" in actor_fields())


def is_schedule() -> bool:
    """Whether the sidecar acts by itself. A token can have the schedule's name, but comes through a door."""
    return actor_fields().get("actor") == SCHEDULE and not _caller.get(Caller()).at_door


@contextmanager
def _as(new: Caller) -> Iterator[None]:
    before = _caller.set(new)
    try:
        yield
    finally:
        _caller.reset(before)


def at_door(*, claimed: bool = False) -> AbstractContextManager[None]:
    """Mark all that is done within as done for somebody who need not hold the ledger's keys."""
    return _as(Caller(at_door=True, claimed=claimed))


@contextmanager
def excused(**fields: str) -> Iterator[None]:
    """Ask no approval within. With no fields to say why, it only finishes what was cleared before."""
    with _as(replace(_caller.get(Caller()), excuse=fields)):
        yield


def takes_two(ledger: Ledger) -> bool:
    with ledger.read() as view:
        return bool(view.fact(RULE))


def must_ask(ledger: Ledger) -> bool:
    return caller().must_ask and takes_two(ledger)


def clearance(ledger: Ledger) -> dict[str, str]:
    """Return the fields for the entry of something destructive, or raise if it lacks its approval."""
    with ledger.read() as view:
        answer = caller().clearance(view)
    if isinstance(answer, ApprovalNeededError):
        raise answer
    return answer


def require_named(ledger: Ledger) -> None:
    """Refuse a caller at a door who has no name, where it matters who asked."""
    if caller().at_door and "actor" not in actor_fields() and takes_two(ledger):
        raise ApprovalNeededError("this ledger takes two people, so whoever asks must have a token")
