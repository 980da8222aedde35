"""What placing and releasing a hold say."""

import pytest

from kit.stores import Store
from quietus.governance import Governor, RetentionRule
from quietus.wrap import LegalHoldError, governor, wrap


@pytest.fixture
def memory(tmp_path):
    store = Store()
    store.add("older than the ledger", user_id="old")
    memory = wrap(store, ledger=tmp_path / "ledger")
    memory.add("tea", user_id="uma")
    return memory


def starts(hold):
    return [(each.kind, each.name, each.count) for each in hold.starts]


def test_a_hold_on_an_id_that_nobody_knows_is_placed_with_a_warning(memory, tmp_path):
    holds = governor(memory).holds
    found = {name: holds.add(name, reason="suit").data_found for name in ("uma", "old", "Uma")}
    assert found == {"uma": True, "old": True, "Uma": False}
    assert holds.add(tag="case", reason="suit").data_found is None
    with pytest.raises(LegalHoldError) as refusal:
        memory.forget("Uma")
    assert "releas" not in str(refusal.value)
    with Governor(tmp_path / "ledger") as without_stores:
        assert [without_stores.holds.add(name, reason="x").data_found for name in ("uma", "x")] == [
            True,
            False,
        ]


def test_a_release_names_the_erasures_that_no_other_hold_keeps(memory):
    keeper = governor(memory)
    first, second = (keeper.holds.add("uma", reason=reason) for reason in ("suit", "audit"))
    keeper.requests.submit("R-1", "uma")
    keeper.requests.submit("R-2", "uma", kind="access")
    keeper.requests.submit("R-3", "old")
    assert keeper.apply_retention([RetentionRule(1e-12)]).held == 1
    assert starts(keeper.holds.release(first.id)) == []
    waiting = [("request", "R-1", None), ("retention", None, 1)]
    assert starts(keeper.holds.release(second.id, dry_run=True)) == waiting
    assert keeper.holds.list() == [second]
    released = keeper.holds.release(second.id)
    assert (released, starts(released), keeper.holds.list()) == (second, waiting, [])
