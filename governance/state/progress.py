"""How far an adapter has come with a subject, kept so that work which outlasts a time-out can go on.

It is sealed under the subject's locator key, so it ends with their watch. What a read showed says nothing
of a later write, so the progress is dropped once one has been admitted, or has ended late.
"""

from collections.abc import Mapping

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
                kept = {"version": _VERSION, "since": self._since, "progress": query.progress}
            else:
                kept = view.vault.get_sealed(ref, self._name)
            holds = (
                kept and kept["version"] == _VERSION and not self._was_written_to(view, ref, kept["since"])
            )
            query.progress = kept["progress"] if holds else {}
            self._loaded.setdefault(ref, orjson.dumps(query.progress))
        self._since = view.size()

    def keep(self) -> bool:
        """Seal each query's progress if it has changed, and return whether any has."""
        # The adapter's thread may still be at work. orjson lets no other thread run while it encodes.
        now = {ref: orjson.dumps(self._queries[ref].progress) for ref in list(self._loaded)}
        changed = {ref: orjson.loads(each) for ref, each in now.items() if each != self._loaded.get(ref)}

        def record(transaction: Transaction) -> None:
            for ref, progress in changed.items():
                kept = {"version": _VERSION, "since": self._since, "progress": progress}
                transaction.vault.put_sealed(ref, self._name, kept)

        if changed:
            self._governed.ledger.commit(record)
        return bool(changed)

    def _was_written_to(self, view: View, ref: SubjectRef, since: int) -> bool:
        if since > view.size():  # The ledger was restored from an older backup.
            return True
        log = SubjectLog.read(view, [ref, ANYBODY], since)
        return (
            any(write.intent.place == self._governed.place for write in log.writes_with_copies)
            or any(outcome.late for outcome in of_type(log.entries, OutcomeEntry))
            or bool(of_type(log.entries, FenceLifted))
        )
