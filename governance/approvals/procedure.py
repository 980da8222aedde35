"""`governor.approvals`: what waits for a second person, and their decision on it.

Approving is: check the approver, preview again and compare, record the approval, carry it out, end it. The
approver's call does the work, so no approval lies about to be used later or twice. One that a crash cut
short is finished by the next call for it, or by the schedule.
"""

import builtins
import json
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass, is_dataclass
from functools import partial
from typing import Any

from msgspec import convert, to_builtins

from ...ledger import Ledger, LedgerUnavailableError, QuietusError
from ...ledger.tlog.entry import Entry
from ...ledger.transaction import Transaction, View
from ..actor import acting_as, actor_fields
from ..auth import ForbiddenError
from ..errors import InvalidInputError, ManifestChangedError, MemoryChangedError, NotFoundError
from ..log.reports import Verdict
from ..requests.answers import Answer
from ..requests.decisions import RequestConflictError
from ..requests.desk import Desk
from ..requests.kinds.approval import hands_in
from ..requests.model import reference_text
from ..requests.register import Register
from ..state import pending
from ..state.lease import Lease, LeaseTakenError
from ..state.pending import ABOUT, APPROVED, ASKED, DETAILS, Outcome, Shown, end, has_lapsed
from ..stores.store_set import StoreSet
from ..two_people import WITH_THE_KEYS, AwaitsApprovalError, caller, excused, must_ask, takes_two
from ..validation import DEFAULT_TIMEOUT, require_page, require_text, require_timeout
from . import setting
from .actions import Action, AnyAction
from .principals import Makers, require_standing

_CHANGES = (NotFoundError, ManifestChangedError, MemoryChangedError, RequestConflictError)


class ApprovalVoidError(QuietusError):
    """What was asked for is no longer what it would do, so it was not carried out."""

    code = "approval_void"

    def __str__(self) -> str:
        return "it has changed since its preview, so it was not carried out: it must be asked for again"


@dataclass(frozen=True)
class PreviewLine:
    label: str
    text: str


@dataclass(frozen=True)
class Asking:
    """Something that waits for a second person."""

    id: str
    action: str
    title: str
    asked_by: str
    asked_at: str
    expires: str
    preview: tuple[PreviewLine, ...]
    reference: str | None = None
    """Of the request that it answers."""
    due: str | None = None
    """That request's deadline, which goes on running."""
    approved: bool = False
    """It is being carried out, or a crash cut that short."""


@dataclass(frozen=True)
class Approved:
    id: str
    action: str
    result: Any
    """What the call that asked would have returned. None if a run that was cut short had already done it."""

    @property
    def verdict(self) -> Verdict | None:
        """That of the receipt, if the action files one."""
        return getattr(self._signed, "verdict", None)

    @property
    def data_found(self) -> bool:
        """False if the action's receipt is about nothing: it then proves no erasure."""
        return getattr(self._signed, "data_found", True)

    @property
    def _signed(self) -> object:
        return self.result.receipt if isinstance(self.result, Answer) else self.result

    @property
    def problem(self) -> str | None:
        """Why the action has not come to all that it was for."""
        parts = self.result if isinstance(self.result, list) else [self.result]
        if problems := [problem for each in parts if (problem := getattr(each, "problem", None))]:
            return "; ".join(problems)
        return None if self.verdict in (None, Verdict.VERIFIED) else f"its receipt is {self.verdict}"

    def to_dict(self) -> dict[str, Any]:
        told = {"verdict": self.verdict, "problem": self.problem, "result": _plain(self.result)}
        return {"id": self.id, "action": self.action, **told}


class Approvals:
    def __init__(self, stores: StoreSet) -> None:
        self._stores, self._makers = stores, Makers()

    @property
    def _ledger(self) -> Ledger:
        return self._stores.ledger

    @property
    def required(self) -> bool:
        return takes_two(self._ledger)

    def turn_on(self, days: float = setting.DEFAULT_DAYS) -> None:
        """Have every token on this ledger wait for a second one. An asking lapses after so many days."""
        setting.require_two(self._ledger, days)

    def turn_off(self) -> bool:
        """Lift the rule, and void all that waits. Return whether it was on."""
        return setting.require_one(self._ledger)

    def ask_if_needed(
        self, make: Callable[[], Action], timeout: float = DEFAULT_TIMEOUT, **look: Any
    ) -> None:
        """If the caller needs a second person for the action, ask for one and raise `AwaitsApprovalError`."""
        if not must_ask(self._ledger):
            return
        action = make()
        if not (shown := action.look(self._stores, require_timeout(timeout), **look)):
            return
        self._end_lapsed()
        key, askers, actor = None, [], actor_fields().get("actor")
        if action.reference and actor:
            request = Desk(self._stores).get(action.reference)
            key, askers = request.key, [*hands_in(self._stores, request), actor]
        arguments = to_builtins(action, enc_hook=str)
        name = pending.ask(self._ledger, action.name, arguments, shown, request=key, askers=askers)
        raise AwaitsApprovalError(name)

    def list(self, *, offset: int = 0, limit: int | None = None) -> list[Asking]:
        """Return what waits and the caller has the role to decide, oldest first."""
        require_page(offset, limit)
        with self._ledger.read() as view:
            entries = [each for each in view.facts_under(ASKED) if not has_lapsed(each)]
        allowed = {name: self._may_see(name) for name in {each["action"] for each in entries}}
        chosen = [each for each in entries if allowed[each["action"]]][offset:][:limit]
        with self._ledger.read() as view:
            return [asking for each in chosen if (asking := self._asking(view, each))]

    def count(self) -> int:
        with self._ledger.read() as view:
            return sum(not has_lapsed(each) for each in view.facts_under(ASKED))

    def ids_for(self, reference: str) -> builtins.list[str]:
        """Return the ids of what waits for this request."""
        key = Register(self._ledger).key(reference_text(reference))
        with self._ledger.read() as view:
            return [each["id"] for each in view.facts_under(f"{ABOUT}/{key}") if not has_lapsed(each)]

    def get(self, name: str) -> Asking:
        entry = self._find(name)
        self._require_role(entry["action"])
        with self._ledger.read() as view:
            if asking := self._asking(view, entry):
                return asking
        raise _not_waiting()

    def id_for(self, reference: str) -> str:
        """Return the id of what waits for this request. An asking's own id stands for itself."""
        if (found := self.ids_for(reference))[1:]:
            raise InvalidInputError(f"several answers to this request wait: name one of {', '.join(found)}")
        return found[0] if found else reference

    def bar(self, name: str) -> str | None:
        """Return why the caller cannot approve this, or None if they can."""
        try:
            self._approver(self._find(name))
        except ForbiddenError as error:
            return str(error)
        return None

    def approve(self, name: str, *, timeout: float = DEFAULT_TIMEOUT) -> Approved:
        """Do what was asked, if it is still exactly what its preview showed."""
        require_timeout(timeout)
        self._end_lapsed()
        asking = self._find(name)
        by = self._approver(asking)
        with self._lease(asking).held():
            action, terms, approval = self._read(asking)
            if approval:
                return self._resume(action, terms, approval, timeout)
            self._require_unchanged(asking, action, terms, timeout)
            approval = self._ledger.commit(partial(_record_approval, asking, by))
            return self._carry_out(approval, partial(action.carry_out, self._stores, terms, timeout))

    def decline(self, name: str) -> None:
        """End an asking, with nothing done. Whoever asked may take it back in this way."""
        asking, by = self._find(name), actor_fields()
        if by.get("actor") not in asking["askers"]:
            self._require_role(asking["action"])

        def record(transaction: Transaction) -> bool:
            is_approved = transaction.fact(f"{APPROVED}/{asking['id']}")
            return not is_approved and end(transaction, asking["id"], Outcome.DECLINED, **by)

        if not self._ledger.commit(record):
            raise _not_waiting()

    def sweep(self) -> None:
        """End what has lapsed, and finish what was approved and then cut short."""
        self._end_lapsed()
        with self._ledger.read() as view:
            askings = [view.fact(f"{ASKED}/{each['id']}") for each in view.facts_under(APPROVED)]
        for asking in filter(None, askings):
            with suppress(LeaseTakenError, NotFoundError, ApprovalVoidError), self._lease(asking).held(0):
                action, terms, approval = self._read(asking)
                assert approval
                self._resume(action, terms, approval, DEFAULT_TIMEOUT)

    def _end_lapsed(self) -> None:
        with self._ledger.read() as view:
            lapsed = [each for each in view.facts_under(ASKED) if has_lapsed(each)]
        for asking in lapsed:
            with suppress(LeaseTakenError), self._lease(asking).held(0):  # It may be being carried out.
                self._end(asking["id"], Outcome.LAPSED)

    def _lease(self, asking: Entry) -> Lease:
        return Lease(self._ledger, f"approving/{asking['id'][-1]}")

    def _find(self, name: str) -> Entry:
        name = require_text("an approval's id", name).strip().lower().replace("a-", "A-", 1)
        with self._ledger.read() as view:
            asking = view.fact(f"{ASKED}/{name}")
        if not asking or has_lapsed(asking):
            raise _not_waiting()
        return asking

    def _read(self, asking: Entry) -> tuple[Action, Any, Entry | None]:
        """Return the action, its terms, and the entry of its approval if it has one."""
        with self._ledger.read() as view:
            details = view.vault.get_sealed(asking["id"], DETAILS)
            approval = view.fact(f"{APPROVED}/{asking['id']}")
        if not details:  # It has ended, or a crash or a restore has left it without its details.
            self._end(asking["id"], Outcome.VOID)
            raise _not_waiting()
        return convert(details["arguments"], AnyAction), details["terms"], approval

    def _asking(self, view: View, entry: Entry) -> Asking | None:
        if not (details := view.vault.get_sealed(entry["id"], DETAILS)):
            return None
        request = Register(self._ledger).entry(view, key) if (key := entry.get("request")) else None
        return Asking(
            entry["id"],
            entry["action"],
            _KINDS[entry["action"]].title,
            entry["asked_by"],
            entry["at"],
            entry["expires"],
            tuple(PreviewLine(*each) for each in details["lines"]),
            details["arguments"].get("reference"),
            request.due if request else None,
            bool(view.fact(f"{APPROVED}/{entry['id']}")),
        )

    def _require_role(self, action: str) -> str | None:
        """Return the caller's name, or None for the holder of the keys."""
        if not caller().at_door:
            return None
        return require_standing(self._ledger, actor_fields().get("actor"), _KINDS[action].role)

    def _may_see(self, action: str) -> bool:
        with suppress(ForbiddenError):
            self._require_role(action)
            return True
        return False

    def _approver(self, asking: Entry) -> dict[str, str]:
        """Return the fields that say who approves, or raise if the caller may not."""
        if not (name := self._require_role(asking["action"])):
            return {"alone": WITH_THE_KEYS}
        self._makers.require_apart(self._ledger, name, self._askers(asking))
        return {"actor": name}

    def _askers(self, asking: Entry) -> builtins.list[str]:
        """Return who asked, and who has had a hand in the request since."""
        register, key = Register(self._ledger), asking.get("request")
        with self._ledger.read() as view:
            entry = register.entry(view, key) if key else None
            request = register.request(view, entry) if entry else None
        return [*asking["askers"], *(hands_in(self._stores, request) if request else ())]

    def _require_unchanged(self, asking: Entry, action: Action, terms: Any, timeout: float) -> None:
        now: Shown | None = None
        with suppress(*_CHANGES):
            now = action.look(self._stores, timeout)
        stands = now and action.stands(terms, json.loads(json.dumps(now.terms)))
        if not stands or action.is_overtaken(self._stores, terms, asking.index):
            self._end(asking["id"], Outcome.VOID)
            raise ApprovalVoidError

    def _resume(self, action: Action, terms: Any, approval: Entry, timeout: float) -> Approved:
        so_far = [
            each for each in self._ledger.entries(approval.index) if each.get("approval") == approval["id"]
        ]
        if not so_far and action.is_overtaken(self._stores, terms, approval.index):
            self._end(approval["id"], Outcome.VOID)
            raise ApprovalVoidError
        return self._carry_out(approval, partial(action.resume, self._stores, terms, timeout, so_far))

    def _carry_out(self, approval: Entry, work: Callable[[], Any]) -> Approved:
        """Do the work in the approver's name, and end the asking. An outage leaves it to be resumed."""
        name = approval["id"]
        try:
            with _under(approval), excused(approval=name):
                result = work()
        except LedgerUnavailableError:
            raise
        except (ManifestChangedError, MemoryChangedError):
            self._end(name, Outcome.VOID)
            raise ApprovalVoidError from None
        except Exception:
            self._end(name, Outcome.FAILED)
            raise
        self._end(name, Outcome.DONE)
        return Approved(name, approval["action"], result)

    def _end(self, name: str, outcome: Outcome) -> None:
        self._ledger.commit(lambda transaction: end(transaction, name, outcome))


_KINDS = {each.name: each for each in AnyAction.__args__}


def _under(approval: Entry) -> AbstractContextManager[None]:
    return acting_as(actor=approval.get("actor"), approval=approval["id"])


def _record_approval(asking: Entry, by: dict[str, str], transaction: Transaction) -> Entry:
    if has_lapsed(asking) or not transaction.fact(f"{ASKED}/{asking['id']}"):
        raise _not_waiting()
    told = {each: asking[each] for each in ("id", "action", "asked_by", "claimed") if asking.get(each)}
    return transaction.append("approval", sets=[f"{APPROVED}/{asking['id']}"], **told, **by)


def _not_waiting() -> NotFoundError:
    return NotFoundError("nothing waits under this name: it may have been decided, gone void or lapsed")


def _plain(result: Any) -> Any:
    if isinstance(result, list):
        return [*map(_plain, result)]
    if hasattr(result, "to_dict"):
        return result.to_dict()
    return asdict(result) if is_dataclass(result) and not isinstance(result, type) else result
