"""What the log says that one subject has at one place: its last baseline, and all that was done since.

A write whose result is not known excuses whatever it could have done. Nothing here does I/O.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ...adapters.calls import Effect, Status
from ...ledger.tlog.entry import Entry
from ..receipts.receipt import Kind, Verdict
from ..stores import place_of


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
class Replay:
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

    def of(self, trail: Sequence[Entry]) -> Expectation:
        outcomes = {entry["settles"]: entry for entry in trail if entry.type == "outcome"}
        here = [e for e in trail if "instance" not in e.fields or place_of(e["instance"]) == self.place]
        parts = [entry for entry in here if entry.type == "baseline" and entry.index < self.read_from]
        base = next((entry for entry in reversed(parts) if entry["part"] == 0), None)
        state = Expectation(may_add=None if base or self.listed else "no_baseline")
        if base:
            state.held = {key: text for e in parts if e.index >= base.index for key, text in e["held"]}
        for entry in here:
            outcome = outcomes.get(entry.index)
            if entry.type == "write" and not (base and _ended_before(outcome, base)):
                self._write(state, entry, outcome)
            elif entry.get("of") == Kind.ERASURE and not (base and entry.index < base.index):
                state = self._erasure(state, entry)
        erased = (e.index for e in here if self._clears(e) and "replays" not in e.fields)
        if self.lossy_restore > max([base.index if base else -1, *erased]):
            state.may_add = state.may_remove = state.may_change = "lost_in_restore"
        return state

    def _write(self, state: Expectation, write: Entry, outcome: Entry | None) -> None:
        effect, status = write["effect"], outcome["status"] if outcome else None
        if status == Status.REJECTED or effect == Effect.ADMIN:
            return
        sure = outcome is not None and status == Status.APPLIED and outcome.index < self.read_from
        why = "unnamed_objects" if sure else "indeterminate_write"
        named = [self.minted.get(key, key) for key in write.get("objects", ())]
        made = outcome.get("objects") if outcome else None
        state.written = True
        if sure and effect in (Effect.DELETE_SUBJECT, Effect.RESET):
            state.held, state.unsure, state.may_add = {}, {}, None
        elif effect == Effect.UNCLASSIFIED or self.derives:
            state.may_remove = state.may_change = why
            state.may_add = why if Effect(effect).adds else state.may_add
            if sure and effect == Effect.WRITE and len(write.subjects) == 1:
                state.held.update(dict.fromkeys(made or ()))
            elif sure and effect == Effect.DELETE:
                state.held = {key: text for key, text in state.held.items() if key not in named}
        elif effect == Effect.WRITE:
            state.may_add = state.may_add if sure and made is not None else why
            if sure and len(write.subjects) == 1:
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

    def _clears(self, entry: Entry) -> bool:
        if entry.get("of") != Kind.ERASURE or entry.index >= self.read_from:
            return False
        reports = [each for each in entry.get("stores", ()) if place_of(each["instance"]) == self.place]
        copies = [copy for each in reports for copy in each["copies"] if copy["name"] in self.classes]
        return bool(copies) and all(copy["verdict"] == Verdict.VERIFIED for copy in copies)

    def _erasure(self, state: Expectation, entry: Entry) -> Expectation:
        """An inventory, after which the delete may have run, or a receipt, which destroys the key."""
        if self._clears(entry):
            return Expectation()
        state.held = dict.fromkeys(state.held)
        if state.held or state.may_add or entry.get("kind") == Kind.ERASURE:
            state.may_add = state.may_remove = "unfinished_erasure"
        return state


def _ended_before(outcome: Entry | None, baseline: Entry) -> bool:
    if not outcome or outcome.index >= baseline["since"]:
        return False
    return bool(outcome.get("open_until", "") < baseline["at"])
