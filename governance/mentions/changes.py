"""Carrying out the decisions in one store.

A memory is redacted by a correction and erased by the one erasure, each under a receipt of its own for the
memory's subject. Those would clear all of the subject's chat turns, so they are told to leave them. The
turns, and the other rows that they do not reach, are changed one by one.

Each change passes the write gate, so a hold stops it.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from ...adapters.calls import Call, Effect, ObjectId, Outcome, Status
from ...adapters.rights.scanning import RowKind, Scanning, TextRow
from ...ledger import LedgerUnavailableError
from ..actor import actor_fields
from ..correction import correct
from ..erasure.memories import select
from ..erasure.procedure import erase
from ..erasure.reading import failed
from ..erasure.reasons import Reason
from ..erasure.run import ErasureRun
from ..erasure.scope import Scope
from ..errors import LegalHoldError, MemoryChangedError, NotFoundError
from ..gate.intents import admit
from ..log.reports import Kind, ReasonCode
from ..receipts.receipt import Receipt
from ..state.storage.rebuilds import turn
from ..stores.governed import GovernedStore
from ..stores.store_set import StoreSet
from ..subjects import ANYBODY
from ..validation import DEFAULT_TIMEOUT
from .by_subject import fields_of
from .hits import holds_against, identity, text_of
from .kept_copies import KEPT, erase_copy
from .model import Action, Hit
from .terms import Terms

ASKER = "review"
"""The `requested_by` of a bystander's receipt, which must not say who the review was about."""
_OBJECT_KINDS = {
    RowKind.MEMORY: "memory",
    RowKind.VERSION: "history",
    RowKind.TURN: "message",
    RowKind.ENTITY: "entity",
}


class Changes:
    def __init__(self, stores: StoreSet, governed: GovernedStore, terms: Terms | None) -> None:
        self._stores, self._governed, self._terms = stores, governed, terms
        self.receipts: list[Receipt] = []
        self.obstacles: dict[str, Reason] = {}
        """By a hit's key: why its change was refused, or failed."""
        self.bytes_doubt: Reason | None = None
        """Why the files may keep the earlier form of a row that was changed by itself."""
        self._changed: list[TextRow] = []

    def make(self, hit: Hit, action: Action, spared: Collection[str]) -> None:
        """Redact or erase a hit, but for the `spared` rows, which it shares with a hit that stays."""
        rows = [each for each in hit.rows if each.can_change and identity(each) not in spared]
        try:
            if memory := hit.memory:
                if not self._is_as_shown(memory):
                    return
                (self._erase if action == "erase" else self._redact)(hit, memory)
                rows = [
                    each for each in rows if each.kind in (RowKind.TURN, RowKind.ENTITY) or each.copy == KEPT
                ]
            for row in rows:
                self._change_row(hit, row, action)
        except LedgerUnavailableError:
            raise
        except (MemoryChangedError, NotFoundError):
            return  # The second search shows the memory as it is now.
        except LegalHoldError:
            self.obstacles[hit.mention.key] = Reason(ReasonCode.HELD)
        except Exception as error:
            self.obstacles[hit.mention.key] = failed(error)

    def remove_old_bytes(self) -> None:
        """Do it once for all rows, since it may rewrite a whole file."""
        if self._changed and (scanning := self._governed.store.scanning):
            try:
                with turn(self._governed):
                    doubt = scanning.remove_old_bytes(self._changed)
                self.bytes_doubt = Reason(ReasonCode(doubt)) if doubt else None
            except Exception as error:
                self.bytes_doubt = failed(error)

    def _is_as_shown(self, memory: TextRow) -> bool:
        """Ask for the memory again, since the search may have read it minutes ago."""
        store, target = self._governed.store, ObjectId(memory.object_kind, memory.id)
        with turn(self._governed):
            if store.corrects:
                return not (now := store.read_memory(target)) or (now.text or "") == text_of(memory)
            found = store.get_object(target) if store.gets_by_id else None
        return not found or all(fields_of(found.row).get(name) == e for name, e in memory.texts.items())

    def _erase(self, hit: Hit, memory: TextRow) -> None:
        selection = select(hit.owner, {self._governed: [ObjectId(memory.object_kind, memory.id)]})
        scope = Scope.memories(replace(selection, spares_turns=bool(self._terms)), Kind.MEMORY, ASKER)
        receipt = erase(ErasureRun(self._stores, scope, DEFAULT_TIMEOUT, [self._governed]))
        self.receipts.append(self._stores.announce(receipt))

    def _redact(self, hit: Hit, memory: TextRow) -> None:
        """Change the metadata first, since a correction copies the speaker's name to the history."""
        assert self._terms  # No other hit offers a redaction.
        text, in_metadata = text_of(memory), self._terms.found_in(memory.metadata)
        if in_metadata:
            self._change_row(hit, memory, "redact")
        is_corrected = (redacted := self._terms.redact(text)) != text
        for row in hit.rows if in_metadata or not is_corrected else ():
            if row.kind is RowKind.VERSION and row.can_change:
                self._change_row(hit, row, "redact")
        if is_corrected:
            store = self._governed.name
            self.receipts.append(
                correct(
                    self._stores,
                    memory.id,
                    redacted,
                    text,
                    store=store,
                    requested_by=ASKER,
                    spares_turns=True,
                )
            )

    def _change_row(self, hit: Hit, row: TextRow, action: Action) -> None:
        if row.copy == KEPT:
            if refusal := self._governed.ledger.commit(partial(erase_copy, row)):
                raise refusal
            return
        scanning, terms = self._scanning, self._terms
        if row.kind is RowKind.ENTITY or (row.kind is RowKind.TURN and action == "erase"):
            self._send(hit, row, partial(scanning.remove, row))
        elif terms and action == "redact":
            texts = {name: terms.redact(each) for name, each in row.texts.items()}
            self._send(hit, row, partial(scanning.rewrite, row, texts, terms.redact(row.metadata)))
        else:  # Of a version's two texts, one may be the memory as it stands, which was not shown.
            texts = {name: e if terms and not terms.found_in(e) else None for name, e in row.texts.items()}
            self._send(hit, row, partial(scanning.rewrite, row, texts, {}))

    @property
    def _scanning(self) -> Scanning:
        assert self._governed.store.scanning  # No other row `can_change`.
        return self._governed.store.scanning

    def _send(self, hit: Hit, row: TextRow, change: Callable[[], None]) -> None:
        governed, target = self._governed, ObjectId(_OBJECT_KINDS[row.kind], row.id)
        subject, owner = hit.mention.subject_id, hit.owner
        with governed.ledger.read() as view:
            if holds_against(view, owner, hit.rows):  # The gate cannot tell which tags such a row has.
                raise LegalHoldError("a legal hold keeps this data")
        if owner != ANYBODY:
            objects = {owner: governed.with_origins([target])}
            governed.ledger.commit(lambda transaction: governed.index(transaction, objects))
        effect = Effect.UPDATE if row.kind is RowKind.MEMORY else Effect.DELETE
        call = Call("review", effect, (subject,) if subject else (), (target,), anybody=owner == ANYBODY)

        def send() -> Outcome:
            change()
            return Outcome(Status.APPLIED)

        write = admit(governed, call, actor_fields().get("actor"))
        self._changed.append(row)
        write.send(send)
