"""What is read before the write lock is used only if it is what a read under the lock would give."""

import pytest

from quietus.ledger.early_view import EarlyView, commit_after_reading
from quietus.ledger.transaction import Transaction
from quietus.ledger.vault.vault import StoredObject

MEMORY = StoredObject("memory", "m1")
CHANGES = {
    "an entry about the subject": lambda log: log.append("write", subjects=["a"]),
    "a fact that was absent": lambda log: log.append("note", sets=["retired/x"]),
    "a fact that was present": lambda log: log.append("note", clears=["fence/a"]),
    "a fact under a prefix": lambda log: log.append("note", sets=["instance/y"]),
    "an entry among the latest": lambda log: log.append("write", subjects=["*"]),
    "a derived memory": lambda log: log.append(
        "write", subjects=["b"], derives_from=[log.vault.reference("memory", "m1")]
    ),
    "a destroyed key": lambda log: log.vault.shred_locator("a"),
}


def read(view):
    facts = view.fact("retired/x"), view.fact("fence/a"), view.facts_under("instance"), view.latest("*", 5)
    return view.trail(["a", "alias"]), view.source_objects(["a"]), view.vault.objects("a", "place"), facts


@pytest.fixture(autouse=True)
def _long_trail(ledger):
    def fill(log):
        log.vault.index("a", "place", [MEMORY])
        log.append("fence", subjects=["a"], sets=["fence/a"])
        for _ in range(300):
            log.append("note", subjects=["a", "alias"])

    ledger.commit(fill)


def test_an_early_view_reads_as_a_snapshot_does(ledger):
    early = read(EarlyView(ledger))
    with ledger.read() as view:
        assert early == read(view)


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_before_the_lock_is_seen(ledger, change):
    views = []

    def read_then_change(view):
        views.append(type(view))
        answer = read(view)
        if len(views) == 1:
            ledger.commit(change)
        return answer

    assert commit_after_reading(ledger, ["a"], read_then_change, lambda log, answer: answer == read(log))
    assert views == [EarlyView, EarlyView]


def test_other_subjects_writes_do_not_start_it_over(ledger, append):
    views = []

    def read_then_write(view):
        views.append(read(view))
        append("write", subjects=["b"], derives_from=["another's"], sets=["fence/b"])

    commit_after_reading(ledger, ["a"], read_then_write, lambda log, _: log.append("receipt"))
    assert len(views) == 1


def test_a_trail_that_keeps_growing_is_read_under_the_lock(ledger, append):
    def read_then_write(view):
        trail = view.trail(["a"])
        if not isinstance(view, Transaction):
            append(subjects=["a"])
        return trail

    assert commit_after_reading(ledger, ["a"], read_then_write, lambda log, trail: trail == log.trail(["a"]))


def test_an_error_in_reading_is_raised(ledger):
    with pytest.raises(ZeroDivisionError):
        commit_after_reading(ledger, ["a"], lambda _: 1 / 0, lambda log, _: log.append("receipt"))
