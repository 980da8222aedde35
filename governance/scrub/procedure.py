"""One scrub of each store, for all erasures since its last: check, hold back, rewrite, record, recheck.

A scrub is recorded only once the store's procedure has returned. Until then every erasure stays due, so
asking again is always safe. The procedure itself is never cut short: a time-out covers only the waits.
"""

import time
import uuid
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from typing import Any

from ...adapters.scrub import ScrubPlan
from ...ledger import LedgerUnavailableError, QuietusError
from ...ledger.transaction import Transaction
from ..actor import actor_fields
from ..errors import LegalHoldError
from ..log.entries import HoldEntry, read_facts
from ..log.reports import Verdict
from ..state.holds import refuse_under_hold
from ..state.lease import LeaseTakenError
from ..state.storage.rebuilds import catch_up, end_if_cut_short, last_rebuild, scrub_lease
from ..state.storage.scrubs import scrub_fact
from ..stores.governed import GovernedStore
from ..stores.store_set import StoreSet
from .backlog import Backlog
from .rebuild import NotScrubbedError, count_writes, require_no_older_writer, writers_held_back
from .rechecks import recheck_waiting


class ScrubStatus(StrEnum):
    SCRUBBED = "scrubbed"
    DUE = "due"
    """A dry run found that it would be scrubbed."""
    NOTHING_DUE = "nothing_due"
    UNSUPPORTED = "unsupported"
    """The store has no such procedure, or needs none."""
    REFUSED = "refused"
    FAILED = "failed"


@dataclass(frozen=True)
class ScrubReport:
    store: str
    status: ScrubStatus
    plan: ScrubPlan | None = None
    erasures: int = 0
    """How many people's erasures it is for."""
    id: str | None = None
    """What later receipts cite."""
    rechecked: int = 0
    verified: int = 0
    """How many of the rechecks are verified."""
    problem: str | None = None

    def to_dict(self) -> dict[str, Any]:
        plan = self.plan and vars(self.plan) | {"remains": dict(self.plan.remains)}
        return asdict(replace(self, plan=None)) | {"plan": plan}


def scrub(
    stores: StoreSet, chosen: Iterable[GovernedStore], *, dry_run: bool, sole_writer: bool, timeout: float
) -> list[ScrubReport]:
    """Scrub each chosen store in turn, then recheck the erasures that were waiting for that."""
    reports = {each: _StoreScrub(each, sole_writer, timeout).run(dry_run=dry_run) for each in chosen}
    scrubbed = [each for each, report in reports.items() if report.status is ScrubStatus.SCRUBBED]
    for governed, verdicts in recheck_waiting(stores, scrubbed, timeout).items():
        verified = verdicts.count(Verdict.VERIFIED)
        reports[governed] = replace(reports[governed], rechecked=len(verdicts), verified=verified)
    return list(reports.values())


class _StoreScrub:
    def __init__(self, governed: GovernedStore, sole_writer: bool, timeout: float) -> None:
        self._governed, self._ledger = governed, governed.ledger
        self._sole_writer, self._timeout = sole_writer, timeout
        self._report = ScrubReport(governed.name, ScrubStatus.UNSUPPORTED)

    def run(self, *, dry_run: bool) -> ScrubReport:
        """Return the report, whatever the store does."""
        try:
            self._run(dry_run=dry_run)
        except LeaseTakenError:
            self._note(status=ScrubStatus.REFUSED, problem="another scrub of this store is still running")
        except (NotScrubbedError, LegalHoldError) as refusal:
            self._note(status=ScrubStatus.REFUSED, problem=str(refusal))
        except LedgerUnavailableError:
            raise
        except QuietusError as error:
            self._note(status=ScrubStatus.FAILED, problem=str(error))
        return self._report

    def _note(self, **fields: Any) -> None:
        self._report = replace(self._report, **fields)

    def _run(self, *, dry_run: bool) -> None:
        governed = self._governed
        with governed.reporting_failures():
            if not (plan := governed.store.scrub_plan()):
                return
        self._note(plan=plan)
        if dry_run:
            self._check(plan, dry_run=True)
            return
        governed.use()
        with scrub_lease(self._ledger, governed.place).held(until=time.monotonic() + self._timeout):
            end_if_cut_short(governed)
            if backlog := self._check(plan, dry_run=False):
                self._rewrite(plan, backlog)

    def _check(self, plan: ScrubPlan, *, dry_run: bool) -> Backlog | None:
        """Return the backlog if there is one, or raise why it must wait."""
        backlog = Backlog.read(self._governed)
        status = ScrubStatus.DUE if backlog.is_due else ScrubStatus.NOTHING_DUE
        self._note(status=status, erasures=backlog.erasures)
        if not backlog.is_due:
            return None
        if backlog.holds:
            raise self._refusal_under(backlog.holds, record=not dry_run)
        if plan.needs_sole_writer and not self._sole_writer:
            raise NotScrubbedError(
                "this scrub rebuilds the store on its server, and would lose a write that does not pass "
                "through Quietus. If there is no such writer, say so with `sole_writer` or --sole-writer"
            )
        if plan.rebuilds:
            require_no_older_writer(self._governed)
        return backlog

    def _rewrite(self, plan: ScrubPlan, backlog: Backlog) -> None:
        governed, until = self._governed, time.monotonic() + self._timeout
        with self._ledger.read() as view:
            is_stale = last_rebuild(view, governed.place) != governed.handles.renewed_after
        if is_stale:
            catch_up(governed, until)
        with writers_held_back(governed, until) if plan.rebuilds else nullcontext():
            with self._ledger.read() as view:
                since, holds = view.size(), read_facts(view, "hold", HoldEntry)
            if new_holds := [each.id for each in holds if each.index >= backlog.read_at]:
                raise self._refusal_under(new_holds, record=True)
            with governed.reporting_failures():
                governed.store.scrub()
            with self._ledger.read() as view:
                ended = view.size()
        self._record(plan, since, backlog.erasures)
        if plan.rebuilds and (writes := count_writes(governed, since, ended)):
            self._note(
                problem=f"an older Quietus let writes in during the rebuild ({writes}). Upgrade and restart "
                "that process, and run `quietus drift` to see whether any was lost"
            )

    def _record(self, plan: ScrubPlan, since: int, erasures: int) -> None:
        fields = {
            "id": (scrub_id := str(uuid.uuid4())),
            "instance": self._governed.instance,
            "since": since,
            "erasures": erasures,
            "removed": list(plan.removes),
            "remains": list(plan.remains),
            "rebuilt": plan.rebuilds,
            "sole_writer": plan.needs_sole_writer,
            "sets": [scrub_fact(self._governed)],
            **actor_fields(),
        }
        self._ledger.commit(lambda transaction: transaction.append("scrub", **fields))
        self._note(status=ScrubStatus.SCRUBBED, id=scrub_id)

    def _refusal_under(self, holds: list[str], *, record: bool) -> LegalHoldError:
        fields = {"op": "scrub", "instance": self._governed.instance, **actor_fields()}

        def refuse(transaction: Transaction) -> None:
            refuse_under_hold(transaction, holds, **fields)

        if record:
            self._ledger.commit(refuse)
        return LegalHoldError(
            f"a legal hold ({', '.join(holds[:10])}) keeps the bytes of someone's deleted rows, and a scrub "
            "cannot spare them: it must wait until the hold has ended"
        )
