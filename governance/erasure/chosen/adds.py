"""Outlasting the adds that overlap the clearing of a person's chat turns.

Such an add may have read the old sentence, and may yet send it to the LLM and store a turn that repeats it.
An add that begins after the clearing cannot. So only the earlier ones are waited for, and a person who goes
on talking does not hold up the receipt.
"""

from collections.abc import Sequence

from ....adapters.calls import Effect
from ....ledger.tlog.entry import timestamp
from ...log.entries import WriteEntry
from ...state.subject_log import SubjectLog
from ...stores.governed import GovernedStore
from ...subjects import ANYBODY, SubjectRef
from ..drain import Drain


class OverlappingAdds:
    def __init__(self, stores: Sequence[GovernedStore], owner: SubjectRef) -> None:
        """Make it before the turns are cleared."""
        self._ledger, self._refs = stores[0].ledger, list({owner, ANYBODY})
        self._places = {each.place for each in stores}
        self._began, self._began_at = self._log_size(), timestamp()
        self._cleared = self._began
        self.drain = Drain(stores, [owner], only=self._came_before_clearing)

    def wait(self, until: float) -> bool:
        """Call it once the turns are cleared. Return whether an add overlapped the clearing."""
        self._cleared = self._log_size()
        self.drain.wait(until)
        with self._ledger.read() as view:
            writes = SubjectLog.read(view, self._refs).writes_with_copies
        return any(
            not each.outcome or each.outcome.index >= self._began or each.open_until > self._began_at
            for each in writes
            if self._came_before_clearing(each.intent)
        )

    def _came_before_clearing(self, write: WriteEntry) -> bool:
        is_add = write.effect is Effect.WRITE and write.place in self._places
        return is_add and write.index < self._cleared and not set(write.subjects).isdisjoint(self._refs)

    def _log_size(self) -> int:
        self._ledger.flush()
        with self._ledger.read() as view:
            return view.size()
