"""For how long one subject's long log keeps every other writer waiting."""

import time
from contextlib import closing
from statistics import median

from quietus.wrap import governor, wrap

from .batching import BatchingLedger
from .rows import Row, Target
from .run import require
from .sides import PLAIN, ListingStore, subject

WHO = subject(0)


class UpdatingStore(ListingStore):
    def update(self, memory_id, data):
        return {"message": "Memory updated successfully!"}


class TimedLedger(BatchingLedger):
    """Notes the time from each work's start to its commit's end, and whether it signed a receipt."""

    def __init__(self, location):
        super().__init__(location)
        self.times = []

    def commit(self, work):
        if self._transaction:
            return super().commit(work)
        began = []

        def timed(transaction):
            began[:] = time.perf_counter(), transaction.frontier.size
            return work(transaction)

        result = super().commit(timed)
        took = (time.perf_counter() - began[0]) * 1000
        with self.read() as view:
            self.times.append((took, any(each.type == "receipt" for each in view.entries(began[1], 3))))
        return result

    def during(self, call):
        self.flush()
        self.times.clear()
        return call(), self.times.copy()


def lock(run):
    """Time under the write lock, at 10,000 writes of one subject: an update under a held tag, a forget."""
    writes = run.sizes.small

    def turn():
        store = UpdatingStore([WHO])
        with closing(TimedLedger(run.new_folder())) as ledger:
            memory = wrap(store, ledger=ledger, name="null")
            first = memory.add(PLAIN, user_id=WHO)["results"][0]["id"]
            ledger.in_batches(lambda _: memory.add(PLAIN, user_id=WHO), range(1, writes))
            hold = governor(memory).holds.add(tag="audit", reason="benchmark")
            with run.profiled():
                _, update = ledger.during(lambda: memory.update(first, PLAIN))
                governor(memory).holds.release(hold.id)
                receipt, forget = ledger.during(lambda: memory.forget(WHO))
            require(receipt.complete and receipt.data_found, f"the erasure: {receipt.downstream_error}")
            require(update, "the update was not recorded")
            governor(memory).close()
        return (
            sum(took for took, _ in update),
            max(took for took, signed in forget if signed),
            max(took for took, signed in forget if not signed),
        )

    update, signing, other = map(median, zip(*(turn() for _ in range(run.sizes.rounds)), strict=True))
    target, work = Target("<=", 10, False), {"writes": writes}
    yield Row(f"lock, update under a held tag, {writes:,} writes", "ms", update, target=target, work=work)
    yield Row(f"lock, signing, {writes:,} writes", "ms", signing, target=target, work=work)
    yield Row(f"lock, a forget's longest other commit, {writes:,} writes", "ms", other, work=work)
