"""The list of what needs attention. It changes nothing, names no person, and survives a damaged ledger."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import UTC, date, datetime, timedelta
from enum import StrEnum

from ...ledger import Ledger, LedgerUnavailableError, NotGenuineError
from ..erasure.recheck import DATA_RETURNED
from ..fides.halts import Halts, HaltState
from ..log.entries import AlertEntry, ReadmissionEntry, ReceiptEntry, of_type, read_facts, read_trail
from ..log.reports import Kind, Verdict
from ..receipts.vendor import awaits_vendor, vendor_only
from ..state.corrections import cut_short
from ..stores.store_set import StoreSet
from .health import can_record, failing_jobs, failing_stores, last_check
from .outstanding import open_receipts, open_requests

_PAGE = 500
_WEEK = timedelta(days=7)
_JOBS = {
    "requests": "running requests",
    "recheck": "looking again at erased people",
    "retention": "erasing old memories",
    "corrections": "finishing corrections",
    "scrub": "rewriting the stores' files",
    "register": "dropping old requests",
    "reads": "deleting expired records of reads",
    "ledger": "checking the ledger",
    "anchor": "publishing the ledger's checkpoint",
}


class ConcernKind(StrEnum):
    """In order, the most urgent first."""

    LEDGER_DAMAGED = "ledger_damaged"
    DATA_RETURNED = "data_returned"
    OVERDUE = "overdue"
    STORE_FAILING = "store_failing"
    WEBHOOK_FAILING = "webhook_failing"
    SCHEDULE_FAILING = "schedule_failing"
    FIDES_WAITING = "fides_waiting"
    NOT_VERIFIED = "not_verified"
    DUE_SOON = "due_soon"


@dataclass(frozen=True)
class Concern:
    kind: ConcernKind
    message: str
    date: str | None = None
    """A request's due date. Otherwise the day on which it was found."""
    reference: str | None = None
    receipt: str | None = None
    name: str | None = None
    """Of the store or the job. A receipt has one only if it waits for that store's vendor."""

    def to_dict(self) -> dict[str, object]:
        return asdict(self)


def concerns(stores: StoreSet) -> list[Concern]:
    ledger, found = stores.ledger, list[Concern]()
    for source in (
        _damage(ledger),
        _returns(ledger),
        _deadlines(ledger),
        _jobs(ledger),
        _fides(ledger),
        _receipts(ledger),
        _corrections(ledger),
    ):
        try:
            found.extend(source)
        except (LedgerUnavailableError, NotGenuineError):
            if not any(each.kind is ConcernKind.LEDGER_DAMAGED for each in found):
                found.append(Concern(ConcernKind.LEDGER_DAMAGED, "A part of the ledger cannot be read."))
    for name in failing_stores(list(stores)):
        message = f"The store “{name}” fails, or does not answer."
        found.append(Concern(ConcernKind.STORE_FAILING, message, name=name))
    alerted = {each.receipt for each in found if each.kind is ConcernKind.DATA_RETURNED}
    found = [e for e in found if not (e.kind is ConcernKind.NOT_VERIFIED and e.receipt in alerted)]
    return sorted(found, key=lambda each: list(ConcernKind).index(each.kind))


def _damage(ledger: Ledger) -> Iterator[Concern]:
    if (check := last_check(ledger)) and not check.found.ok:
        yield Concern(ConcernKind.LEDGER_DAMAGED, "The ledger is not as it was signed.", check.at[:10])
    elif not can_record(ledger):
        yield Concern(ConcernKind.LEDGER_DAMAGED, "The ledger cannot record anything.")


def _deadlines(ledger: Ledger) -> Iterator[Concern]:
    today = date.today()
    near = [each for each in open_requests(ledger) if each.days_left(today) <= _WEEK.days]
    named = []
    for page in (near[start : start + _PAGE] for start in range(0, len(near), _PAGE)):
        with ledger.read() as view:
            named += [(each, view.vault.get_sealed(each.key, "reference")) for each in page]
    for each, reference in sorted(named, key=lambda pair: (pair[0].due, pair[1] or "")):
        days = each.days_left(today)
        span = f"{abs(days)} day{'s' * (abs(days) != 1)}"
        when = f"was due {span} ago" if days < 0 else f"is due in {span}" if days else "is due today"
        kind = ConcernKind.OVERDUE if days < 0 else ConcernKind.DUE_SOON
        yield Concern(kind, f"The {each.kind} request {when}.", each.due.isoformat(), reference)


def _returns(ledger: Ledger) -> Iterator[Concern]:
    """Yield each person's last alert until it is put right. If nobody had a hand in that, for a week."""
    with ledger.read() as view:
        alerts = {each.subjects: each for each in read_facts(view, "alert", AlertEntry)}
    for alert in sorted(alerts.values(), key=lambda each: -each.index):
        with ledger.read() as view:
            trail = read_trail(view, alert.subjects)
        if any(each.index > alert.index for each in of_type(trail, ReadmissionEntry)):
            continue
        # A review reads none of the person's own data, and a correction erases no memory.
        receipts = [e for e in of_type(trail, ReceiptEntry) if e.of not in (Kind.REVIEW, Kind.CORRECTION)]
        came_back = alert.code == DATA_RETURNED
        erased = any(e.id == alert.verified_by and e.is_of_erasure for e in receipts)
        since = [e for e in receipts if e.index > alert.index or (came_back and e.id == alert.id)]
        cure = next((e for e in since if e.verified and (e.is_of_erasure or not erased)), None)
        what = "Erased data came back" if came_back else "Something was saved after the erasure"
        where = f" in {', '.join(f'“{each}”' for each in alert.stores)}" if alert.stores else ""
        if not cure:
            message, receipt = f"{what}{where}.", since[-1].id if since else alert.id
        elif (cure.found_again or cure.actor == "schedule") and datetime.now(UTC) - cure.time < _WEEK:
            message, receipt = f"{what}{where}. It is gone again. Ask how it got there.", cure.id
        else:
            continue
        yield Concern(ConcernKind.DATA_RETURNED, message, alert.first_recorded_at[:10], receipt=receipt)


def _corrections(ledger: Ledger) -> Iterator[Concern]:
    for write in cut_short(ledger):
        with ledger.read() as view:
            memory = view.vault.id_behind(write.objects[0])
        if memory:
            message = f"The correction of the memory {memory} was cut short. Correct it again."
            yield Concern(ConcernKind.NOT_VERIFIED, message, write.at[:10])


def _jobs(ledger: Ledger) -> Iterator[Concern]:
    for each in failing_jobs(ledger):
        if (job := each.job.partition(" ")[0]) == "webhook":
            kind, what = ConcernKind.WEBHOOK_FAILING, f"Messages to {each.job} are not arriving"
        elif job == "fides":
            kind, what = ConcernKind.WEBHOOK_FAILING, "Messages to Fides are not arriving"
        else:
            kind, what = ConcernKind.SCHEDULE_FAILING, f"The schedule fails at {_JOBS.get(job, job)}"
        yield Concern(kind, f"{what}: {each.problem}.", each.since[:10], name=each.job)


def _fides(ledger: Ledger) -> Iterator[Concern]:
    for _, halt in Halts(ledger).outstanding():
        if not (halt and halt.needs_attention):
            continue
        if halt.state is HaltState.EXPIRED:
            message = "The time to answer Fides has run out. Resubmit the request there."
        elif halt.may_go_on:
            message = "Fides may go on, but has not yet accepted that."
        else:
            message = f"Fides waits for a verified erasure. Status here: {halt.status.replace('_', ' ')}."
        yield Concern(ConcernKind.FIDES_WAITING, message, halt.since[:10], halt.reference)


def _receipts(ledger: Ledger) -> Iterator[Concern]:
    for entry in open_receipts(ledger):
        if awaits_vendor(entry.stores, entry.derived):
            for each in vendor_only(entry.stores):
                message = f"Only {each.vendor} can erase what is left in “{each.store}”."
                day = entry.issued_at[:10]
                yield Concern(ConcernKind.NOT_VERIFIED, message, day, receipt=entry.id, name=each.store)
            continue
        names = dict.fromkeys(f"“{e.name}”" for e in entry.stores if e.verdict is entry.verdict)
        where = ", ".join(names) or "the memories that were derived from it"
        what = "Data is still in" if entry.verdict is Verdict.STILL_PRESENT else "Data may remain in"
        yield Concern(ConcernKind.NOT_VERIFIED, f"{what} {where}.", entry.issued_at[:10], receipt=entry.id)
