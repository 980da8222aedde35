"""A store that an erasure did not read keeps it from being verified, or is named."""

import pytest

from kit.stores import Store, texts
from quietus.governance import Governor
from quietus.wrap import governor, wrap

pytestmark = pytest.mark.on_both


def by_baseline(b):
    governor(b).baseline(["u1"])


def by_a_delete_that_left_data(b):
    b.lie = True
    b.delete_all(user_id="u1")
    b.lie = False


def by_a_delete_that_could_not_be_read_back(b):
    b.throw = {"get_all", "delete_all"}
    with pytest.raises(ConnectionError):
        b.delete_all(user_id="u1")
    b.throw = set()


def by_a_write_that_names_nobody(b):
    b.add("milk")


@pytest.mark.parametrize(
    "learn",
    [
        by_baseline,
        by_a_delete_that_left_data,
        by_a_delete_that_could_not_be_read_back,
        by_a_write_that_names_nobody,
    ],
)
def test_a_store_where_the_subject_may_be_is_unknown_until_it_is_read(learn):
    (store := Store()).add("older than the ledger", user_id="u1")
    a, b = wrap(Store(), name="a"), wrap(store, name="b")
    a.add("tea", user_id="u1")
    learn(b)
    receipt = a.forget("u1")
    assert [(each.name, each.verdict) for each in receipt.stores] == [("a", "verified"), ("b", "unknown")]
    assert "older than the ledger" in texts(store)
    assert (b.forget("u1").complete, a.forget("u1").complete) == (True, True)


def test_a_store_that_never_held_the_person_is_named_and_does_not_hold_the_receipt_up():
    a, b = wrap(Store(), name="a"), wrap(Store(), name="b")
    a.add("tea", user_id="u1")
    b.add("milk", user_id="u2")
    governor(b).baseline(["u1", "u2"])
    receipt = a.forget("u1")
    assert (receipt.complete, receipt.not_covered[-1]) == (True, "store:b")
    assert "store:b" not in Governor(stores={"a": a, "b": b}).forget("u1").not_covered


def test_doctor_judges_only_the_store_that_it_probes():
    a, b = wrap(Store(), name="a"), wrap(Store(), name="b")
    b.add("a write that names nobody")
    assert [each.problem for each in governor(a).doctor()] == [None]
