"""Carrying out the decisions in one store.

A memory is redacted by a correction and erased by the one erasure, each under a receipt of its own for the
memory's subject. The rows that those do not reach are changed one by one. Each change passes the write gate,
so a hold stops it.
"""

from collections.abc import Callable, Collection
from functools import partial

from ...adapters.calls import Call, Effect, ObjectId, Outcome, Status
from ...adapters.scanning import RowKind, Scanning, TextRow
from ...ledger import LedgerUnavailableError
from ..actor import actor_fields
from ..erasure.memories import select
from ..erasure.procedure import erase
from ..erasure.reading import failed
from ..erasure.reasons import Reason
from ..erasure.run import ErasureRun
from ..erasure.scope import Scope
from ..errors import LegalHoldError
from ..gate.intents import admit
from ..log.reports import Kind, ReasonCode
from ..receipts.receipt import Receipt
from ..state.rebuilds import turn
from ..stores.governed import GovernedStore
from ..stores.store_set import StoreSet
from ..subjects import ANYBODY
from ..validation import DEFAULT_TIMEOUT
from .by_subject import fields_of
from .hits import holds_against, identity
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
        try:
            if hit.memory and not self._change_memory(hit, hit.memory, action):
                return
            for row in hit.rows:
                if row.can_change and row is not hit.memory and identity(row) not in spared:
                    self._change_row(hit, row, action)
        except LedgerUnavailableError:
            raise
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

    def _change_memory(self, hit: Hit, memory: TextRow, action: Action) -> bool:
        """Return False, with nothing changed, if the memory's text is no longer what was shown."""
        governed, terms = self._governed, self._terms
        if action == "erase":
            if not self._is_as_shown(memory):
                return False
            selection = select(hit.owner, {governed: [ObjectId(memory.object_kind, memory.id)]})
            scope = Scope.memories(selection, Kind.MEMORY, ASKER)
            self._file(erase(ErasureRun(self._stores, scope, DEFAULT_TIMEOUT, [governed])))
        elif terms and terms.found_in(memory.metadata):
            self._change_row(hit, memory, action)
        return True

    def _is_as_shown(self, memory: TextRow) -> bool:
        """Ask for the memory again, since the scan may have read it minutes ago."""
        store = self._governed.store
        if not store.gets_by_id:
            return True
        with turn(self._governed):
            found = store.get_object(ObjectId(memory.object_kind, memory.id))
        return not found or all(fields_of(found.row).get(name) == e for name, e in memory.texts.items())

    def _file(self, receipt: Receipt) -> None:
        self.receipts.append(self._stores.announce(receipt))

    def _change_row(self, hit: Hit, row: TextRow, action: Action) -> None:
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
