"""A state machine over two stores that misbehave. Its invariant: verified means that nothing is there.

Store `a` can be asked for a memory by id, and `b` can only list. A receipt may leave a store's rows
out only if the ledger never learnt of them, and then it must name that store.
"""

import enum
import logging
import os
import signal
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from uuid import UUID

import time_machine
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
)
from rig import machines
from rig.witness import ADAPTER, Witness, audit, fork, governed, rows_of, trail

from quietus.governance import Governor
from quietus.wrap import LegalHoldError, NotFoundError, SubjectForgottenError, governor


class Member(str, enum.Enum):  # noqa: UP042 (A StrEnum's `str()` is its value, which hides the fault.)
    ADA = "ada"


PEOPLE = [(Member.ADA, "ada@example.org"), (42, UUID(int=7))]
IDS = [each for person in PEOPLE for each in person]
SETTLE_AFTER = 3600
ids = st.sampled_from(IDS)
stores = st.sampled_from("ab")
readers = st.sampled_from(["a", "b", "ab"])
faults = st.sampled_from([None, None, None, "lie", "throw", "blind", "lag", "late"])
counts = Counter()


def text(subject):
    return subject.value if isinstance(subject, Member) else str(subject)


class Unreliable(Witness):
    """It can lie about a delete, throw on a change or a read, lag a delete, or land a write after raising.

    Its listing, and so its delete of a subject, can skip a memory for good or until the next refresh.
    """

    def __init__(self, path, hides):
        super().__init__(path)
        self._hides, self._fault, self._pending, self._fuse = hides, None, [], None
        self._skipped, self._unindexed, self._next = set(), set(), None

    def add(self, text_, user_id):
        key = super().add(text_, text(user_id))["id"]
        if self._next == "skip":
            self._skipped.add(key)
        if self._next == "index late" or self._unindexed:  # Writes are indexed in order.
            self._unindexed.add(key)
        return {"id": key}

    def delete_all(self, user_id):
        self._arrive(text(user_id), "delete_all")
        for row in Witness._list(self, "memories", text(user_id)):
            if row["id"] not in self._skipped | self._unindexed:
                self._remove("memories", "id", row["id"])

    def _get(self, key):
        rows = self._sql("SELECT subject FROM memories WHERE id = ?", key)
        return {"id": key, "user_id": rows[0][0]} if rows and key not in self._unindexed else None

    def _change(self, land):
        if self._fault == "late":
            self._pending.append(land)
        if self._fault in ("late", "throw"):
            raise ConnectionError
        land()

    def _remove(self, table, column, value):
        where = table, column, text(value)
        if self._fault == "throw":
            raise ConnectionError
        if self._fault == "lag":
            self._pending.append(lambda: Witness._remove(self, *where))
        elif self._fault != "lie" and not (self._hides and table == "history"):
            super()._remove(*where)

    def _list(self, table, subject):
        if self._fault == "blind":
            raise ConnectionError
        rows = super()._list(table, text(subject))
        if table == "history":
            return [] if self._hides else rows
        return [row for row in rows if row["id"] not in self._skipped | self._unindexed]

    def _sql(self, *statement):
        if self._fuse is not None:
            if not self._fuse:
                os.kill(os.getpid(), signal.SIGKILL)
            self._fuse -= 1
        return super()._sql(*statement)


ADAPTERS = {
    "a": replace(
        ADAPTER,
        get_memory=Unreliable._get,
        delete_memory=lambda store, key: store._remove("memories", "id", key),
    ),
    "b": ADAPTER,
}


class Machine(RuleBasedStateMachine):
    def __init__(self, hides):
        super().__init__()
        self.stack = ExitStack()
        self.folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory(prefix="quietus-model-")))
        self.clock = self.stack.enter_context(time_machine.travel(datetime.now(UTC)))
        self.stores = {name: Unreliable(self.folder / f"{name}.db", hides) for name in ADAPTERS}
        self.holds, self.held = {}, {}
        counts["sequences"] += 1

    def teardown(self):
        self.stack.close()

    @initialize(
        older=st.sets(st.tuples(stores, ids), min_size=3),
        recorded=st.sets(st.tuples(stores, ids), max_size=3),
    )
    def begin(self, older, recorded):
        for name, subject in sorted(older, key=str):
            counts["rows older than the ledger"] += 1
            self.stores[name]._keep(f"{text(subject)}/older", "Older than the ledger.")
        ledger = self.folder / "ledger"
        self.clients = {
            name: governed(store, ledger, SETTLE_AFTER, name=name, adapter=ADAPTERS[name])
            for name, store in self.stores.items()
        }
        self.governors = {name: governor(client) for name, client in self.clients.items()}
        self.governors["ab"] = both = Governor(ledger, self.clients)
        self.ledger = both.ledger
        for each in (*self.stores.values(), *self.governors.values()):
            self.stack.callback(each.close)
        for name, subject in sorted(recorded, key=str):
            self.add(name, subject, None)

    @contextmanager
    def attempt(self, name, fault=None):
        counts[name] += 1
        if fault:
            counts[f"store fault: {fault}"] += 1
        for store in self.stores.values():
            store._fault = fault
        try:
            yield
        except (LegalHoldError, SubjectForgottenError) as error:
            counts[f"refused: {error.code}"] += 1
        except ConnectionError:
            assert fault, "an error that the store did not raise"
        finally:
            for store in self.stores.values():
                store._fault = store._next = None

    def listed(self, name, subject):
        return sorted(row["id"] for row in self.stores[name]._list("memories", subject))

    def ledger_was_told(self, name, subject):
        """Whether the raw log shows the subject in this store. It is read apart from Quietus's own rules."""
        [instance] = [each.instance for each in self.governors["ab"].instances() if each.name == name]
        return any(
            entry.get("instance") == instance
            and (entry.get("held") or entry.get("found") or entry.get("op") == "add")
            for entry in trail(self.ledger, text(subject))
            if entry.type != "refusal"
        )

    def judge(self, subjects, receipt):
        counts[f"verdict: {receipt.verdict}"] += 1
        read = {store.name for store in receipt.stores}
        for name, store in self.stores.items() if receipt.complete else ():
            for subject in (each for each in subjects if rows_of(store, text(each))):
                assert name not in read, "false verified"
                assert not self.ledger_was_told(name, subject), "false verified: another store has the data"
                assert f"store:{name}" in receipt.not_covered, "false verified: a store is not named"
                counts["verified beside a store that is named as not covered"] += 1

    @rule(name=stores, subject=ids, fault=faults)
    def add(self, name, subject, fault):
        with self.attempt("add", fault):
            self.clients[name].add("Allergic to nuts.", user_id=subject)

    @rule(name=stores, subject=ids, listing=st.sampled_from(["skip", "index late"]))
    def add_unlisted(self, name, subject, listing):
        with self.attempt(f"add that the listing will {listing}"):
            self.stores[name]._next = listing
            self.clients[name].add("Allergic to nuts.", user_id=subject)

    @rule(name=stores, subject=ids, fault=faults)
    def update(self, name, subject, fault):
        for key in self.listed(name, subject)[:1]:
            with self.attempt("update", fault):
                self.clients[name].update(key, f"Version {counts['update']}.")

    @rule(name=stores, subject=ids, fault=faults)
    def delete(self, name, subject, fault):
        for key in self.listed(name, subject)[:1]:
            with self.attempt("delete", fault):
                self.clients[name].delete(key)

    @rule(name=stores, subject=ids, fault=st.sampled_from([None, "lie", "throw"]))
    def delete_all(self, name, subject, fault):
        with self.attempt("delete_all", fault):
            self.clients[name].delete_all(user_id=subject)

    @rule(name=stores)
    def delete_everyone_in_vain(self, name):
        for subject in IDS:
            self.delete_all(name, subject, "lie")

    @rule(name=readers, subjects=st.just(IDS) | st.lists(ids, min_size=1))
    def baseline(self, name, subjects):
        with self.attempt("baseline"):
            self.governors[name].baseline(subjects)

    @rule(name=readers, subject=ids, fault=faults, with_aliases=st.booleans())
    def forget(self, name, subject, fault, with_aliases=False):
        aliases = [each for person in PEOPLE if subject in person for each in person] if with_aliases else []
        with self.attempt("forget with aliases" if with_aliases else "forget", fault):
            self.judge([subject, *aliases], self.governors[name].forget(subject, aliases=aliases, timeout=0))

    @rule(name=readers)
    def forget_everyone(self, name):
        for subject in IDS:
            self.forget(name, subject, None)

    @rule(name=readers, subject=ids, fault=faults)
    def recheck(self, name, subject, fault):
        with suppress(NotFoundError), self.attempt("recheck", fault):
            self.judge([subject], self.governors[name].recheck(subject, timeout=0))

    @rule(subject=ids)
    def hold(self, subject):
        """A hold stops what has not begun, so what the store has queued lands first."""
        self.land()
        with self.attempt("hold"):
            self.holds[self.governors["ab"].holds.add(subject, reason="Litigation").id] = text(subject)

    @precondition(lambda self: self.holds)
    @rule()
    def release(self):
        with self.attempt("release"):
            self.governors["ab"].holds.release(self.holds.popitem()[0])

    @rule(subject=ids)
    def readmit(self, subject):
        with self.attempt("readmit"):
            self.governors["ab"].readmit(subject)

    @rule(
        name=stores,
        subject=ids,
        action=st.sampled_from(["add", "update", "forget"]),
        fuse=st.none() | st.integers(0, 6),
    )
    def in_a_fork(self, name, subject, action, fuse):
        """A forked worker tries it. With a fuse, it gets SIGKILL at one of the store's statements."""
        found = self.folder / "violation"

        def work():
            self.stores[name]._fuse = fuse
            try:
                if not (
                    action == "add" and self.stores[name]._unindexed
                ):  # The parent would not know to lag.
                    getattr(self, action)(name, subject, None)
            except AssertionError as violation:
                found.write_text(str(violation))
            if fuse is None:
                self.ledger.flush()
            os.kill(os.getpid(), signal.SIGKILL)

        with self.attempt("fork" if fuse is None else "crash"):
            for store in self.stores.values():
                store.close()
            _, status = os.waitpid(fork(self.stores[name], work), 0)
        assert os.waitstatus_to_exitcode(status) == -signal.SIGKILL, "the child failed by itself"
        assert not found.exists(), found.read_text()

    @rule()
    def land(self):
        for store in self.stores.values():
            store._unindexed.clear()
            while store._pending:
                store._pending.pop(0)()

    @rule()
    def let_writes_settle(self):
        self.land()
        self.ledger.flush()
        self.clock.shift(SETTLE_AFTER + 1)

    @invariant()
    def verified_stays_true_and_the_log_verifies(self):
        """A write that lands after a receipt would show here."""
        counts["states checked"] += 1
        for name, store in self.stores.items():
            violations = audit(self.ledger, store, list(map(text, IDS)), name)
            assert not violations, violations[0]

    @invariant()
    def held_data_is_never_destroyed(self):
        now = {
            (name, each): rows_of(store, each)
            for each in self.holds.values()
            for name, store in self.stores.items()
        }
        assert all(self.held.get(each, set()) <= rows for each, rows in now.items()), "held data destroyed"
        self.held = now


def main():
    options = machines.arguments(__doc__, runs=300)
    logging.disable()
    return machines.run(lambda: Machine(options.hide), options, counts)


if __name__ == "__main__":
    sys.exit(main())
