"""How far an adapter has come with a subject, kept so that work which outlasts a time-out can go on.

It is sealed under the subject's locator key, so it ends with their watch. What a read showed says nothing
of a later write, so the progress is dropped once one has been admitted, or has ended late.
"""

from collections.abc import Collection, Mapping
from typing import Any

import orjson

from ...adapters.copies import SubjectQuery
from ...ledger.transaction import Transaction, View
from ..log.entries import FenceLifted, OutcomeEntry, of_type
from ..stores.governed import GovernedStore
from ..subjects import ANYBODY, SubjectRef
from .subject_log import SubjectLog

_VERSION = 1


class Progress:
    def __init__(self, governed: GovernedStore, queries: Mapping[SubjectRef, SubjectQuery]) -> None:
        self._governed, self._queries = governed, queries
        self._name = f"progress/{governed.place}"
        self._loaded: dict[SubjectRef, bytes] = {}
        self._since = 0
        """The log's size before the first read that this progress covers."""

    def load(self, view: View) -> None:
        """Give each query the progress that was kept for it, if that still holds."""
        for ref, query in self._queries.items():
            if ref in self._loaded:  # The reading goes on after the application's own delete.
                kept = self._record(query.progress, ())
            else:
                kept = view.vault.get_sealed(ref, self._name)
            query.progress = kept["progress"] if kept and self._still_holds(view, ref, kept) else {}
            self._loaded.setdefault(ref, orjson.dumps(query.progress))
        self._since = view.size()

    def keep(self, own_deletes: Collection[int]) -> bool:
        """Seal each query's progress, and return whether any has changed.

        `own_deletes` are the log indexes of the deletes that the adapter itself made meanwhile.
        """
        # The adapter's thread may still be at work. orjson lets no other thread run while it encodes.
        now = {ref: orjson.dumps(self._queries[ref].progress) for ref in list(self._loaded)}
        has_changed = any(each != self._loaded[ref] for ref, each in now.items())
        records = {ref: self._record(orjson.loads(each), own_deletes) for ref, each in now.items()}

        def seal(transaction: Transaction) -> None:
            for ref, record in records.items():
                transaction.vault.put_sealed(ref, self._name, record)

        if has_changed or (own_deletes and any(each["progress"] for each in records.values())):
            self._governed.ledger.commit(seal)
        return has_changed

    def _record(self, progress: dict[str, Any], own_deletes: Collection[int]) -> dict[str, Any]:
        return {"version": _VERSION, "since": self._since, "own": sorted(own_deletes), "progress": progress}

    def _still_holds(self, view: View, ref: SubjectRef, kept: dict[str, Any]) -> bool:
        if kept["version"] != _VERSION or kept["since"] > view.size():  # As after a restore.
            return False
        log = SubjectLog.read(view, [ref, ANYBODY], kept["since"])
        intents = (write.intent for write in log.writes_with_copies)
        return not (
            any(each.place == self._governed.place and each.index not in kept["own"] for each in intents)
            or any(outcome.late for outcome in of_type(log.entries, OutcomeEntry))
            or of_type(log.entries, FenceLifted)
        )
