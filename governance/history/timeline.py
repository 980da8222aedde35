"""A subject's log in words that a person can read: one event for each thing that was done.

Sealed words are shown only if they are the ones that their entry committed to.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, asdict, dataclass, replace
from enum import StrEnum
from typing import Any

import orjson

from ...ledger import Ledger, LedgerUnavailableError
from ...ledger.transaction import View
from ..log.entries import (
    AboutInstance,
    AlertEntry,
    ControlEntry,
    DeletedByIdEntry,
    FenceEntry,
    HoldEntry,
    HoldSurveyEntry,
    InstanceEntry,
    InventoryEntry,
    LogEntry,
    OutcomeEntry,
    ReceiptEntry,
    RefusalEntry,
    RestrictionEntry,
    ScopeErasureEntry,
    WriteEntry,
    of_type,
    read_facts,
)
from ..receipts.filing import require_signed
from ..state.declarations import bound_to, declared_name
from ..state.fence import LOST
from ..state.kept_content import body_name, text_name
from ..state.subject_log import LoggedWrite, SubjectLog
from ..subjects import SubjectRef

DEFAULT_ACTOR = "application"
"""Whoever wrote with no token and no claim."""
UNKNOWN_ACTOR = "unknown"
"""The claim can no longer be read."""
LIMIT = "Only what passed through Quietus. All that a caller declared is its own claim."
_BOOKKEEPING = OutcomeEntry | InventoryEntry | ControlEntry | DeletedByIdEntry | HoldSurveyEntry
_WITH_ID = ReceiptEntry | HoldEntry | AlertEntry | RestrictionEntry | ScopeErasureEntry


class Seal(StrEnum):
    INTACT = "intact"
    ERASED = "erased"
    ALTERED = "altered"


@dataclass(frozen=True)
class Event:
    entry: int
    at: str
    type: str
    """The entry's type, or for a write its effect: `write`, `update`, `delete` and so on."""
    store: str | None
    operation: str | None
    result: str | None
    """A write's outcome, a receipt's verdict or a refusal's code."""
    actor: str | None
    """The token's name, else the claim, else `application`. Every write has one."""
    tags: tuple[str, ...]
    """Empty once the subject's keys are destroyed."""
    id: str | None
    """Of the receipt, the hold or the restriction."""
    authenticated: bool
    """`actor` is a token's name."""
    claimed_actor: str | None
    source_ref: str | None
    declared: Seal | None
    """Whether `claimed_actor` and `source_ref` can still be read, if either was declared."""
    valid_from: str | None
    derives_from: tuple[str, ...]
    """Each source's id, or `ref:` and its reference if the ledger does not hold the id."""
    limit: str = LIMIT
    _: KW_ONLY
    memory: str | None = None
    """The one memory that was restricted or corrected: its id, or `ref:` and its reference."""
    scope: str | None = None
    """Of a receipt for a session, an agent, an app or an organisation: the field, such as `run_id`."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


class Timeline:
    """Some subjects' log, with what the vault still opens of it."""

    def __init__(self, view: View, refs: Sequence[SubjectRef]) -> None:
        self.view, self.log = view, SubjectLog.read(view, refs)
        self._names = {each.instance: each.name for each in read_facts(view, "instance", InstanceEntry)}
        fences = of_type(self.log.entries, FenceEntry)
        self._fenced_at = {ref: fence.index for fence in fences for ref in fence.subjects}

    def events(self, ledger: Ledger) -> list[Event]:
        """Return every event. A receipt's event gives its verdict, so each receipt's proof is checked."""
        require_signed(ledger, self.view, (each.index for each in of_type(self.log.entries, ReceiptEntry)))
        shown = (each for each in self.log.entries if not isinstance(each, _BOOKKEEPING))
        return [self.event(self.log.writes.get(entry.index, entry)) for entry in shown]

    def event(self, step: LogEntry | LoggedWrite) -> Event:
        entry = step.intent if isinstance(step, LoggedWrite) else step
        event = Event(
            entry.index,
            entry.first_recorded_at,
            entry.type,
            self._names.get(entry.instance or "")
            if isinstance(entry, AboutInstance | RefusalEntry)
            else None,
            operation=None,
            result=None,
            actor=entry.actor,
            tags=(),
            id=entry.id if isinstance(entry, _WITH_ID) else None,
            authenticated=bool(entry.actor),
            claimed_actor=None,
            source_ref=None,
            declared=None,
            valid_from=None,
            derives_from=(),
        )
        match step:
            case LoggedWrite():
                return self._of_write(event, step)
            case ReceiptEntry():
                return replace(
                    event,
                    operation=step.kind,
                    result=step.verdict.value,
                    memory=self._named(step.correction.memory) if step.correction else None,
                    scope=step.scope.field if step.scope else None,
                )
            case ScopeErasureEntry():
                return replace(event, result=step.verdict.value)
            case RestrictionEntry():
                return replace(event, memory=step.object and self._named(step.object))
            case RefusalEntry():
                return replace(event, operation=step.op, result=step.code)
            case AlertEntry():
                return replace(event, result=step.code)
        return event

    def body(self, write: LoggedWrite) -> str | None:
        """Return what the call sent, if it is kept."""
        intent = write.intent
        plain = (
            self._opened(intent.subjects[0], body_name(intent.index), intent.content[0])
            if intent.kept
            else None
        )
        return None if plain is None else plain.decode(errors="backslashreplace")

    def text(self, write: LoggedWrite, reference: str) -> str | None:
        """Return what the store held for this object after the write, if it is kept."""
        if not (write.outcome and write.outcome.texts and (commitment := write.outcome.texts.get(reference))):
            return None
        plain = self._opened(write.intent.subjects[0], text_name(write.intent.index, reference), commitment)
        return None if plain is None else plain.decode(errors="surrogatepass")

    def _of_write(self, event: Event, write: LoggedWrite) -> Event:
        intent, vault = write.intent, self.view.vault
        keeper = next((ref for ref in intent.subjects if ref in self.log.refs), intent.subjects[0])
        seal, words = self._declared(intent, keeper) if intent.declared else (None, {})
        unnamed = DEFAULT_ACTOR if seal in (None, Seal.INTACT) else UNKNOWN_ACTOR
        return replace(
            event,
            type=intent.effect.value,
            operation=intent.op,
            result=write.status.value if write.status else "unsettled",
            actor=intent.actor or words.get("actor") or (None if intent.op == LOST else unnamed),
            tags=tuple(filter(None, (vault.get_sealed(keeper, f"tag/{tag}") for tag in intent.tags))),
            claimed_actor=words.get("actor"),
            source_ref=words.get("source_ref"),
            declared=seal,
            valid_from=intent.valid_from,
            derives_from=tuple(map(self._named, intent.derives_from)),
        )

    def _named(self, reference: str) -> str:
        return self.view.vault.id_behind(reference) or f"ref:{reference}"

    def _declared(self, intent: WriteEntry, keeper: SubjectRef) -> tuple[Seal, dict[str, str | None]]:
        commitment = intent.declared[intent.subjects.index(keeper)]
        if plain := self._opened(keeper, declared_name(intent.index), commitment, bound_to(intent.index)):
            return Seal.INTACT, orjson.loads(plain)
        return Seal.ERASED if self._fenced_at.get(keeper, -1) > intent.index else Seal.ALTERED, {}

    def _opened(self, ref: SubjectRef, name: str, commitment: str, prefix: bytes = b"") -> bytes | None:
        vault = self.view.vault
        try:
            plain = vault.get_content(ref, name)
        except LedgerUnavailableError:  # It does not open.
            return None
        return plain if plain is not None and vault.commitment_to(ref, prefix + plain) == commitment else None
