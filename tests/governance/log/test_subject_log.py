"""What counts as erased, for retention and for a receipt that cites another."""

from datetime import UTC, datetime, timedelta

import time_machine

from kit.stores import Store, texts
from quietus.governance import Governor
from quietus.wrap import RetentionRule, governor, provenance, wrap


class OneRowEach(Store):
    def add(self, text, user_id=None):
        self.rows[user_id] = row = {"id": user_id, "memory": text, "user_id": user_id, "run_id": None}
        return {"results": [row]}


def test_a_recheck_that_fails_does_not_give_a_new_memory_the_age_of_an_erased_one():
    rules = governor(memory := wrap(store := OneRowEach()))
    with time_machine.travel(datetime.now(UTC) - timedelta(days=9)):
        memory.add("old", user_id="u1")
    assert rules.forget("u1").complete
    store.throw = {"get_all"}
    assert rules.recheck("u1", timeout=0).verdict == "unknown"
    store.throw = set()
    rules.readmit("u1")
    memory.add("new", user_id="u1")
    assert (rules.apply_retention([RetentionRule(5)]).due, texts(store)) == (0, ["new"])


def test_only_a_verified_receipt_is_cited_for_a_derived_memory():
    memory, lying = wrap(Store(), name="a"), Store(lie=True)
    source = memory.add("source", user_id="u1")["results"][0]["id"]
    with provenance(derives_from=[source]):
        memory.add("derived", user_id="team")
    lying.add("other", user_id="team")
    rules = Governor(stores={"a": memory, "b": lying})
    assert rules.forget("team", timeout=0).verdict == "still_present"
    [derived] = rules.forget("u1", derived=True).derived.memories
    assert (derived.state, rules.receipt(derived.receipt).verdict) == ("erased", "verified")
