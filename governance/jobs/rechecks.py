"""The watch's rounds: who is due a second look, and what follows from it. No subject stops the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import takewhile

from ...adapters.calls import error_class
from ...ledger import QuietusError
from ...ledger.tlog.entry import Entry
from ..config.model import ScheduleSettings
from ..erasure.procedure import erase as erase_again
from ..erasure.recheck import is_of_subject
from ..erasure.run import Inquiry
from ..errors import NotFoundError
from ..gate.late_writes import LATE_WRITE
from ..governor import DEFAULT_TIMEOUT, MAX_TIMEOUT, Governor
from ..receipts.receipt import Kind, Receipt, Verdict
from ..state.fence import ReadmittedError
from ..validation import require_number

_RECENT = 200


@dataclass(frozen=True)
class SecondLook:
    subject: str
    receipts: tuple[Receipt, ...]
    """The recheck's, then that of a new erasure."""
    problem: str | None = None

    @property
    def verdict(self) -> Verdict:
        return self.receipts[-1].verdict if self.receipts else Verdict.UNKNOWN


def backoff(first: float, tries: int, longest: float) -> float:
    return min(first * 2.0 ** min(tries - 1, 40), longest)


def due(governor: Governor, pace: ScheduleSettings | None = None) -> list[str]:
    """Those on watch, and those whose delete in a store is `unknown`. Without a `pace`, all of them."""
    subjects = list(dict.fromkeys([*governor.watched(), *_unsettled_deletes(governor)]))
    return [subject for subject in subjects if not pace or _is_due(governor, subject, pace)]


def second_look(governor: Governor, subject: str, *, erase: bool, timeout: float) -> SecondLook:
    with governor.ledger.read() as view:
        since = view.size()
    receipt = governor.recheck(subject, timeout=timeout)
    if not (erase and receipt.verdict is Verdict.STILL_PRESENT and _is_fenced(governor, subject)):
        return SecondLook(subject, (receipt,))
    try:
        asker = receipt.certificate.requested_by or "system"
        inquiry = Inquiry(governor.ledger, governor._all, governor._person([subject]), timeout)
        return SecondLook(subject, (receipt, governor._announce(erase_again(inquiry, asker, since=since))))
    except ReadmittedError:
        return SecondLook(subject, (receipt,))
    except QuietusError as error:
        return SecondLook(subject, (receipt,), str(error))


def try_second_look(
    governor: Governor, subject: str, *, erase: bool, timeout: float = DEFAULT_TIMEOUT
) -> SecondLook | None:
    """None if the subject has come back meanwhile."""
    require_number("timeout", timeout, MAX_TIMEOUT)
    try:
        return second_look(governor, subject, erase=erase, timeout=timeout)
    except NotFoundError:
        return None
    except QuietusError as error:
        return SecondLook(subject, (), str(error))
    except Exception as error:
        return SecondLook(subject, (), f"unexpected {error_class(error)}")


def _is_fenced(governor: Governor, subject: str) -> bool:
    """Otherwise nobody asked for an erasure, or the person has come back since."""
    fence = governor._person([subject]).fences[0]
    with governor.ledger.read() as view:
        return bool(view.fact(fence))


def _unsettled_deletes(governor: Governor) -> list[str]:
    since = datetime.now(UTC) - governor._watch
    with governor.ledger.read() as view:
        last = {each.subjects[0]: each for each in view.facts_under("receipt") if is_of_subject(each)}
        openings = [
            view.vault.get_sealed(ref, f"receipt/{entry['id']}")
            for ref, entry in last.items()
            if entry["of"] == Kind.STORE_DELETE
            and entry["verdict"] == Verdict.UNKNOWN
            and any(each.get("kind") == Kind.STORE_DELETE and each.at > since for each in view.trail([ref]))
        ]
    return [each["subject_id"] for each in openings if each]


def _is_due(governor: Governor, subject: str, pace: ScheduleSettings) -> bool:
    ref = governor._person([subject]).refs[0]
    with governor.ledger.read() as view:
        recent = view.latest(ref, _RECENT)
    steps = [each for each in recent if is_of_subject(each) or each.type == "fence"]
    if not steps or any(each.get("code") == LATE_WRITE and each.index > steps[-1].index for each in recent):
        return True
    # A clock that stepped back leaves the last look in the future. The watch does not wait for it.
    return abs(datetime.now(UTC) - steps[-1].at).total_seconds() >= _pause(steps, pace)


def _pause(steps: Sequence[Entry], pace: ScheduleSettings) -> float:
    """A fence with no receipt after it is an erasure that is under way, or was cut short."""
    doubts = list(takewhile(lambda e: e.get("verdict", Verdict.UNKNOWN) == Verdict.UNKNOWN, reversed(steps)))
    if not (doubts and pace.unknown_seconds):
        return pace.recheck_seconds
    tries = sum(entry.type == "receipt" for entry in doubts)
    return backoff(pace.unknown_seconds, max(tries, 1), pace.recheck_seconds)
