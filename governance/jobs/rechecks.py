"""The watch's rounds: who is due a recheck, and what follows from it. No subject stops the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import takewhile

from ...adapters.calls import error_class
from ...ledger import QuietusError
from ..backoff import backoff_pause
from ..config.model import ScheduleSettings
from ..erasure.procedure import erase as erase_again
from ..erasure.run import ErasureRun
from ..erasure.scope import Scope
from ..errors import NotFoundError
from ..gate.late_writes import LATE_WRITE
from ..governor import Governor
from ..log.entries import AlertEntry, FenceEntry, LogEntry, ReceiptEntry, of_type, parse_entry, read_facts
from ..log.reports import Kind, Verdict
from ..receipts.filing import sealed_openings
from ..receipts.receipt import Receipt
from ..state.fence import ReadmittedError, fence_on
from ..state.subject_log import SubjectLog
from ..stores.store_set import StoreSet
from ..validation import DEFAULT_TIMEOUT, require_timeout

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


def due(governor: Governor, pace: ScheduleSettings | None = None) -> list[str]:
    """Return who is on watch, or has an `unknown` delete in a store. With a `pace`, only who is due now."""
    subjects = list(dict.fromkeys([*governor.watched(), *_unknown_store_deletes(governor.store_set)]))
    return [subject for subject in subjects if not pace or _is_due(governor.store_set, subject, pace)]


def second_look(governor: Governor, subject: str, *, erase: bool, timeout: float) -> SecondLook:
    """Recheck a subject, and with `erase`, erase them again if their data has come back."""
    stores = governor.store_set
    with stores.ledger.read() as view:
        since = view.size()
    receipt = governor.recheck(subject, timeout=timeout)
    if not (erase and receipt.verdict is Verdict.STILL_PRESENT):
        return SecondLook(subject, (receipt,))
    person = stores.person([subject])
    with stores.ledger.read() as view:
        if not fence_on(view, person.refs[0]):  # Nobody asked for an erasure, or the person has come back.
            return SecondLook(subject, (receipt,))
    scope = Scope.erasure(person, receipt.certificate.requested_by or "system", resumes=since)
    try:
        return SecondLook(
            subject, (receipt, stores.announce(erase_again(ErasureRun(stores, scope, timeout))))
        )
    except ReadmittedError:
        return SecondLook(subject, (receipt,))
    except QuietusError as error:
        return SecondLook(subject, (receipt,), str(error))


def try_second_look(
    governor: Governor, subject: str, *, erase: bool, timeout: float = DEFAULT_TIMEOUT
) -> SecondLook | None:
    """`second_look`, with any error as its `problem`. None if the subject was readmitted meanwhile."""
    require_timeout(timeout)
    try:
        return second_look(governor, subject, erase=erase, timeout=timeout)
    except NotFoundError:
        return None
    except QuietusError as error:
        return SecondLook(subject, (), str(error))
    except Exception as error:
        return SecondLook(subject, (), f"unexpected {error_class(error)}")


def _unknown_store_deletes(stores: StoreSet) -> list[str]:
    since = datetime.now(UTC) - stores.policy.watch
    with stores.ledger.read() as view:
        last = {
            each.subjects[0]: each for each in read_facts(view, "receipt", ReceiptEntry) if each.is_of_subject
        }
        openings = [
            sealed_openings(view, entry)
            for ref, entry in last.items()
            if entry.of == Kind.STORE_DELETE
            and entry.verdict is Verdict.UNKNOWN
            and any(
                e.kind == Kind.STORE_DELETE and e.time > since for e in SubjectLog.read(view, [ref]).receipts
            )
        ]
    return [each.subject_id for each in openings if each and each.subject_id]


def _is_due(stores: StoreSet, subject: str, pace: ScheduleSettings) -> bool:
    ref = stores.person([subject]).refs[0]
    with stores.ledger.read() as view:
        recent = list(map(parse_entry, view.latest(ref, _RECENT)))
    steps = [
        e for e in recent if isinstance(e, FenceEntry) or (isinstance(e, ReceiptEntry) and e.is_of_subject)
    ]
    if not steps or any(
        e.code == LATE_WRITE and e.index > steps[-1].index for e in of_type(recent, AlertEntry)
    ):
        return True
    # A clock that stepped back leaves the last look in the future. The watch does not wait for it.
    return abs(datetime.now(UTC) - steps[-1].time).total_seconds() >= _pause(steps, pace)


def _pause(steps: Sequence[LogEntry], pace: ScheduleSettings) -> float:
    """Return the wait before the next recheck. A fence with no receipt after it counts as `unknown`."""
    unknown = list(
        takewhile(lambda e: not isinstance(e, ReceiptEntry) or e.verdict is Verdict.UNKNOWN, reversed(steps))
    )
    if not (unknown and pace.unknown_seconds):
        return pace.recheck_seconds
    return backoff_pause(
        max(len(of_type(unknown, ReceiptEntry)), 1), pace.unknown_seconds, pace.recheck_seconds
    )
