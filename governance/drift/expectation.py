"""What the log says that one subject has at one place: its last baseline, and all that was done since.

A write whose result is not known excuses whatever it could have done. Nothing here does I/O.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from ...adapters.calls import Effect, Status
from ..log.entries import (
    AboutInstance,
    BaselineEntry,
    InventoryEntry,
    LogEntry,
    ReceiptEntry,
    of_type,
    place_of,
)
from ..log.reports import Kind, Verdict
from ..state.subject_log import LoggedWrite, SubjectLog


@dataclass
class Expectation:
    held: dict[str, str | None] = field(default_factory=dict)
    """By reference: the commitment to its text, or None if the stored text was never seen."""
    unsure: dict[str, str] = field(default_factory=dict)
    """By reference: why it may be there or not."""
    may_add: str | None = None
    """Why an object that is not expected may be no drift."""
    may_remove: str | None = None
    may_change: str | None = None
    written: bool = False
    """Something was done since the baseline, which rows with no id cannot be matched to."""


@dataclass(frozen=True)
class ExpectationRules:
    place: str
    classes: Collection[str]
    derives: bool
    """The store's writes make and change objects that they do not name."""
    listed: bool
    """A baseline has listed everyone, so a subject with none of its own had nothing."""
    minted: Mapping[str, str]
    """The reference of each other spelling of an id, to that of the store's own."""
    read_from: int
    """The log's size when the store was read. A later outcome may or may not show in that reading."""
    lossy_restore: int
    """The index of the last restore, unless a baseline has listed everyone since. Otherwise -1."""

    def apply(self, log: SubjectLog) -> Expectation:
        here = [e for e in log.entries if not isinstance(e, AboutInstance) or e.place == self.place]
        parts = [entry for entry in of_type(here, BaselineEntry) if entry.index < self.read_from]
        base = next((entry for entry in reversed(parts) if entry.part == 0), None)
        state = Expectation(may_add=None if base or self.listed else "no_baseline")
        if base:
            state.held = {key: text for e in parts if e.index >= base.index for key, text in e.held}
        for entry in here:
            if write := log.writes.get(entry.index):
                if not (base and _ended_before(write, base)):
                    self._apply_write(state, write)
            elif _is_step_of_erasure(entry) and not (base and entry.index < base.index):
                state = self._apply_erasure(state, entry)
        erased = (e.index for e in here if self._clears(e) and not e.replays)
        if self.lossy_restore > max([base.index if base else -1, *erased]):
            state.may_add = state.may_remove = state.may_change = "lost_in_restore"
        return state

    def _apply_write(self, state: Expectation, write: LoggedWrite) -> None:
        (intent, outcome), effect, made = write, write.intent.effect, write.made
        if write.status is Status.REJECTED or effect is Effect.ADMIN:
            return
        sure = outcome is not None and outcome.status is Status.APPLIED and outcome.index < self.read_from
        why = "unnamed_objects" if sure else "indeterminate_write"
        named = [self.minted.get(key, key) for key in intent.objects]
        state.written = True
        if sure and effect in (Effect.DELETE_SUBJECT, Effect.RESET):
            state.held, state.unsure, state.may_add = {}, {}, None
        elif effect == Effect.UNCLASSIFIED or self.derives:
            state.may_remove = state.may_change = why
            state.may_add = why if effect.adds else state.may_add
            if sure and effect == Effect.WRITE and len(intent.subjects) == 1:
                state.held.update(dict.fromkeys(made or ()))
            elif sure and effect == Effect.DELETE:
                state.held = {key: text for key, text in state.held.items() if key not in named}
        elif effect == Effect.WRITE:
            state.may_add = state.may_add if sure and made is not None else why
            if sure and len(intent.subjects) == 1:
                state.held.update(dict.fromkeys(made or ()))
            else:
                state.unsure.update(dict.fromkeys(made or (), why))
        elif effect == Effect.UPDATE:
            state.held.update(dict.fromkeys(state.held.keys() & named))
            state.may_change = state.may_change if named else why
        elif effect == Effect.DELETE and named:
            for key in state.held.keys() & named:
                if sure:
                    del state.held[key]
                else:
                    state.unsure[key] = why
        else:
            state.may_remove = why

    def _clears(self, entry: LogEntry) -> bool:
        """Whether the entry is a receipt that verified the compared classes empty at this place."""
        if not (isinstance(entry, ReceiptEntry) and entry.is_of_erasure) or entry.index >= self.read_from:
            return False
        reports = [each for each in entry.stores if place_of(each.instance) == self.place]
        copies = [copy for each in reports for copy in each.copies if copy.name in self.classes]
        return bool(copies) and all(copy.verdict is Verdict.VERIFIED for copy in copies)

    def _apply_erasure(self, state: Expectation, entry: LogEntry) -> Expectation:
        """Apply an inventory, after which the delete may have run, or a receipt, which destroys the key."""
        if self._clears(entry):
            return Expectation()
        state.held = dict.fromkeys(state.held)
        if state.held or state.may_add or (isinstance(entry, ReceiptEntry) and entry.kind == Kind.ERASURE):
            state.may_add = state.may_remove = "unfinished_erasure"
        return state


def _is_step_of_erasure(entry: LogEntry) -> bool:
    return isinstance(entry, InventoryEntry | ReceiptEntry) and entry.of == Kind.ERASURE


def _ended_before(write: LoggedWrite, baseline: BaselineEntry) -> bool:
    return (
        write.outcome is not None and write.outcome.index < baseline.since and write.open_until < baseline.at
    )
