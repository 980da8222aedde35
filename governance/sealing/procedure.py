"""Sealing a store's older rows, or putting all of them back in the clear.

The state changes first, so that every new write is in the new form, and every search looks for both. It
changes again only once a listing has shown no row in the old form. Each row says which form it is in, so
nothing else is kept, and asking again after a kill is always safe.
"""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

from ...adapters.sealing import Converted, SealState, Survey
from ...ledger import LedgerUnavailableError, QuietusError
from ...ledger.transaction import Transaction
from ..actor import acting_as
from ..errors import InvalidInputError
from ..log.entries import InstanceEntry, SealEntry, read_facts
from ..log.seals import converted_fact, seal_of
from ..scrub.procedure import ScrubReport, scrub
from ..state.lease import LeaseTakenError
from ..state.storage.rebuilds import catch_up, end_if_cut_short, scrub_lease
from ..stores.governed import GovernedStore
from ..stores.sealing import (
    begin_sealing,
    convert_own_copies,
    is_sealing,
    keys_of,
    let_others_notice,
    own_copies_fact,
    record_own_copies,
    record_state,
)
from ..stores.store_set import StoreSet
from ..two_people import clearance
from ..validation import require_flags
from .batches import Batch, batches, held_back, wait_for_writes

Progress = Callable[[int, int], object] | None
_PASSES, _NAMED = 5, 20


@dataclass(frozen=True)
class SealReport:
    store: str
    state: SealState
    converted: int = 0
    """Memories and entities."""
    history_converted: int = 0
    remaining: int = 0
    """The memories and entities that are still in the other form."""
    history_left: int = 0
    """The history file's rows that may be another collection's, or that could not be opened."""
    unreadable: tuple[str, ...] = ()
    """The ids of the first rows that fail to open."""
    unreadable_subjects: int = 0
    other_instances: tuple[str, ...] = ()
    """The replicas that have yet to convert their own history. Each does when it runs, or is next wrapped."""
    scrub: ScrubReport | None = None
    problem: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return asdict(replace(self, scrub=None)) | {"scrub": self.scrub and self.scrub.to_dict()}


def convert(
    stores: StoreSet, *, seal: bool, dry_run: bool, sole_writer: bool, timeout: float, progress: Progress
) -> list[SealReport]:
    """Convert each store that was wrapped with `seal`. After sealing, scrub those stores."""
    require_flags(dry_run=dry_run, sole_writer=sole_writer)
    if not (chosen := [each for each in stores if is_sealing(each.store)]):
        raise InvalidInputError(
            "no store has sealing turned on: wrap it with `seal=True`, or set `seal = true` in quietus.toml"
        )
    reports, cleared = [], {} if seal or dry_run else clearance(stores.ledger)
    for governed in chosen:
        with acting_as(**cleared):
            report = _Conversion(governed, seal, timeout, progress).run(dry_run=dry_run)
        if seal and not dry_run and report.state is SealState.SEALED:
            [scrubbed] = scrub(stores, [governed], dry_run=False, sole_writer=sole_writer, timeout=timeout)
            unscrubbed = scrubbed.problem and f"its rows are sealed, but not scrubbed: {scrubbed.problem}"
            report = replace(report, scrub=scrubbed, problem=report.problem or unscrubbed)
        reports.append(report)
    return reports


class _Conversion:
    def __init__(self, governed: GovernedStore, seal: bool, timeout: float, progress: Progress) -> None:
        sealing, keys = governed.store.sealing, keys_of(governed.store)
        assert sealing
        assert keys
        self._governed, self._ledger, self._sealing, self._keys = governed, governed.ledger, sealing, keys
        self._seal, self._timeout, self._progress = seal, timeout, progress
        self._report = SealReport(governed.name, self._state())

    def run(self, *, dry_run: bool) -> SealReport:
        """Return the report, whatever the store does."""
        try:
            if dry_run:
                self._survey()
            elif self._seal or self._entry_if_any():
                self._run()
        except LeaseTakenError:
            self._note(problem="a scrub or another conversion of this store is still running")
        except LedgerUnavailableError:
            raise
        except QuietusError as error:
            self._note(problem=str(error))
        return replace(self._report, state=self._state(), other_instances=self._instances_behind())

    def _run(self) -> None:
        governed, until = self._governed, time.monotonic() + self._timeout
        governed.use()
        catch_up(governed, until)
        with scrub_lease(self._ledger, governed.place).held(until):
            end_if_cut_short(governed)
            turned = self._turn_writes()
            survey = self._convert_rows()
            history = convert_own_copies(governed, self._keys, seal=self._seal)
            self._note(history_converted=history.rows, history_left=history.left)
            self._require_finished(survey)
            self._finish(turned, history)

    def _turn_writes(self) -> SealEntry:
        """Have new writes take the new form, wait for those that may have the old, and return the entry."""
        governed, state = self._governed, self._state()
        if self._seal:
            with governed.reporting_failures():
                has_marker = bool(self._sealing.marker())
            if not (state.seals_writes and has_marker):
                begin_sealing(governed, self._keys, has_marker=has_marker)
        elif state.seals_writes:
            self._ledger.commit(lambda transaction: record_state(transaction, governed, SealState.UNSEALING))
            let_others_notice(governed)
        turned = self._entry()
        wait_for_writes(governed, lambda write: write.index < turned.index, time.monotonic() + self._timeout)
        return turned

    def _convert_rows(self) -> Survey:
        """Convert what a listing shows, until one shows nothing more. Return that last survey."""
        for _ in range(_PASSES):
            if not (survey := self._survey()).pending:
                return survey
            total = self._report.converted + survey.size
            for batch in batches(survey.pending):
                self._convert(batch)
                if self._progress:
                    self._progress(total - self._report.remaining, total)
        return self._survey()

    def _convert(self, batch: Batch) -> None:
        for subject in batch if self._seal else ():
            self._keys.for_writing(subject)  # So that nobody waits while keys are made.
        governed, objects = self._governed, [each for some in batch.values() for each in some]
        with held_back(governed, batch, self._timeout, seal=self._seal), governed.reporting_failures():
            count = self._sealing.convert(self._keys, objects, seal=self._seal)
        self._note(converted=self._report.converted + count, remaining=self._report.remaining - len(objects))

    def _survey(self) -> Survey:
        with self._governed.reporting_failures():
            survey = self._sealing.survey(self._keys, seal=self._seal)
        self._note(
            remaining=survey.size,
            unreadable=tuple(each.id for each in survey.unreadable)[:_NAMED],
            unreadable_subjects=len(set(survey.unreadable.values())),
        )
        return survey

    def _require_finished(self, survey: Survey) -> None:
        """Raise unless every row is in the new form. Plain Mem0 would show a dark row, so those go now."""
        if survey.pending:
            raise QuietusError("rows in the old form keep appearing. Stop whatever writes past Quietus")
        if self._seal:
            return
        if survey.unreadable:
            raise QuietusError(
                f"rows that do not open: {len(survey.unreadable)}, such as {self._report.unreadable[0]}. "
                "Restore the ledger with its journal, or erase those rows, and unseal again"
            )
        if any(map(self._keys.is_held, set(survey.dark.values()))):
            raise QuietusError("a legal hold keeps an erased person's sealed rows. Unseal when it has ended")
        with self._governed.reporting_failures():
            self._sealing.remove(list(survey.dark))

    def _finish(self, before: SealEntry, history: Converted) -> None:
        governed, final = self._governed, SealState.SEALED if self._seal else SealState.UNSEALED
        with governed.reporting_failures():
            if self._seal:
                self._sealing.remove_old_bytes()
            else:
                self._sealing.set_marker(None)

        def record(transaction: Transaction) -> None:
            if seal_of(transaction, governed.place) != before:
                return
            if before.state is not final:
                record_state(
                    transaction, governed, final, facts=[converted_fact(governed.place)] * self._seal
                )
            record_own_copies(transaction, governed, history)

        self._ledger.commit(record)
        if self._entry().state is not final:
            raise QuietusError("another process has changed how the store is sealed. Run this again")
        if before.state is not final and self._instances_behind():
            let_others_notice(governed)

    def _state(self) -> SealState:
        return entry.state if (entry := self._entry_if_any()) else SealState.UNSEALED

    def _entry(self) -> SealEntry:
        entry = self._entry_if_any()
        assert entry
        return entry

    def _entry_if_any(self) -> SealEntry | None:
        with self._ledger.read() as view:
            entry = seal_of(view, self._governed.place)
        self._keys.cache.note(entry)
        return entry

    def _instances_behind(self) -> tuple[str, ...]:
        if not (entry := self._entry_if_any()):
            return ()
        governed, since = self._governed, entry.index
        with self._ledger.read() as view:
            known = (
                e.instance for e in read_facts(view, "instance", InstanceEntry) if e.place == governed.place
            )
            others = (e for e in known if e != governed.instance and not view.fact(f"retired/{e}"))
            return tuple(
                e for e in others if not ((own := view.fact(own_copies_fact(e))) and own.index > since)
            )

    def _note(self, **fields: Any) -> None:
        self._report = replace(self._report, **fields)
