"""A commit reads with its BEGIN and writes with its COMMIT, and work cannot tell."""

from contextlib import closing

import pytest

from kit.servers.pgbouncer import Line
from kit.stores import Store
from quietus.ledger import Ledger, LedgerUnavailableError
from quietus.ledger.commit.prefetch import Prefetching
from quietus.ledger.vault.vault import StoredObject
from quietus.wrap import governor, wrap

pytestmark = pytest.mark.slow
ADDS = 40


@pytest.mark.parametrize(("subjects", "writers", "most"), [(1, 1, 2), (ADDS, 1, 3), (1, 2, 2)])
def test_an_add_takes_at_most_three_round_trips(new_tenant, subjects, writers, most):
    with closing(Line(delivers=True)) as line:
        url = new_tenant(line.url, lease=3600)
        memories = [wrap(Store(), ledger=Ledger(url), name="store") for _ in range(writers)]
        for memory in memories * 2:
            memory.add("tea", "u0")
        trips = []
        for number in range(ADDS):
            before = line.queries
            memories[number % writers].add("tea", f"u{number % subjects}")
            trips.append(line.queries - before)
        for memory in memories:
            assert governor(memory).ledger.verify().ok
            governor(memory).ledger.close()
    assert sorted(trips)[ADDS // 2] <= most  # The timer may commit an outcome in between.


def test_work_reads_its_own_writes_whatever_was_prefetched(location):
    def work(log):
        assert not log.fact("fence/a")
        assert log.vault.has_sealed("a", "id")
        assert log.is_unsettled(old.index)
        log.append("outcome", settles=old.index, clears=["hold/h"], sets=["fence/a"])
        log.vault.drop("a", "id")
        log.vault.put_sealed("b", "id", "it's \\ 100%")
        assert log.fact("fence/a")
        assert not log.fact("hold/h")
        assert not log.is_unsettled(old.index)
        assert not log.vault.has_sealed("a", "id")
        assert log.vault.has_sealed("b", "id")
        return log.vault.get_sealed("b", "id")

    with closing(Ledger(location)) as ledger:
        ledger.commit(lambda log: log.vault.put_sealed("a", "id", "a"))
        old = ledger.commit(lambda log: log.append("write", sets=["hold/h"]))
        assert (
            ledger.commit(Prefetching(work, ["a", "b"], ["fence/a", "hold/h"], [old.index])) == "it's \\ 100%"
        )


def test_writes_to_one_row_keep_their_order(location):
    odd = "fact/it's \\ 100%s?"

    def work(log):
        log.append("note", sets=["fact/a", "fact/b"], clears=[odd])
        log.append("note", clears=["fact/a"], sets=[odd])
        last = log.append("note", sets=["fact/a"], clears=["fact/b"])
        log.append("outcome", settles=log.append("write").index)
        for origin in (None, "first", "second"):
            log.vault.index("a", "place", [StoredObject("memory", "m", origin)] * 2)
        return last

    with closing(Ledger(location)) as ledger:
        last = ledger.commit(work)
        with ledger.read() as view:
            assert [each.index for each in view.facts_under("fact")] == [last.index - 1, last.index]
            assert view.fact(odd)
            assert view.unsettled() == []
            assert view.vault.objects("a", "place") == [StoredObject("memory", "m", "first")]
        assert ledger.verify().ok


@pytest.mark.parametrize("reads", [True, False])
def test_a_write_that_the_server_refuses_fails_only_its_own_work(location, reads):
    def refused(log):
        log.append("undone")
        log.sql.execute("INSERT INTO entries VALUES (?, ?, ?)", (0, b"", b""))

    def innocent(log):
        log.append("kept", size=log.size() if reads else 0)

    with closing(Ledger(location)) as ledger:
        ledger.defer(refused)
        ledger.commit(innocent)
        with pytest.raises(LedgerUnavailableError):
            ledger.commit(refused)
        assert [each.type for each in ledger.entries()] == ["kept"]
