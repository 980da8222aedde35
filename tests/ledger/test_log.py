import pytest

from quietus.ledger import Ledger


def indexes(entries):
    return [entry.index for entry in entries]


def test_entries_come_back_in_order_after_a_restart(ledger):
    written = ledger.commit(lambda log: [log.append("note", n=n) for n in range(4500)])
    ledger.close()
    assert list(Ledger(ledger.location).entries()) == written
    assert list(ledger.entries(4498)) == written[4498:]


def test_a_fact_stands_until_it_is_cleared(ledger, append):
    append(sets=["fence/a", "fence/b", "fences/c"])
    append(sets=["fence/b", "fence/d"])
    append(clears=["fence/a"])
    with ledger.read() as view:
        assert view.fact("fence/a") is None
        assert view.fact("fence/b").index == 1
        assert indexes(view.facts_under("fence")) == [1]
    assert ledger.verify().ok


def test_a_write_is_unsettled_until_its_outcome_and_that_is_no_fault(ledger, append):
    first, second = append("write"), append("write")
    append("outcome", settles=first.index)
    with ledger.read() as view:
        assert view.unsettled() == [second]
        assert (view.is_unsettled(0), view.is_unsettled(1)) == (False, True)
    result = ledger.verify()
    assert (result.ok, result.unsettled_writes) == (True, 1)


def test_a_trail_has_each_entry_once_however_often_it_names_the_subject(ledger, append):
    for subjects in (["a"], ["b"], ["a", "b", "a"], [], ["a"]):
        append(subjects=subjects)
    with ledger.read() as view:
        assert indexes(view.trail(["a", "b"])) == [0, 1, 2, 4]
        assert indexes(view.trail(["a"], start=1)) == indexes(view.latest("a", 2)) == [2, 4]
    assert ledger.verify().ok


def test_a_certificate_stays_the_same_as_the_log_grows(ledger, append):
    append()
    proof = ledger.commit(lambda log: log.certify("receipt"))
    append()
    with ledger.read() as view:
        assert view.proof(proof.index) == proof


@pytest.mark.parametrize("sizes", [(0, 1), (2, 1), (1, 3)])
def test_a_consistency_proof_outside_the_log_is_refused(ledger, append, sizes):
    append(), append()
    with pytest.raises(ValueError, match="from 1 to 2"):
        ledger.consistency_proof(*sizes)
