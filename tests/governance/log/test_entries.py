"""A log that a later release has written to still opens."""

import pytest

from kit.api import entries
from kit.stores import Store
from quietus.wrap import LedgerUnavailableError, governor, verify_receipt, wrap

NEW = {"added_later": [1]}


def own_fields(entry):
    return {name: value for name, value in entry.fields.items() if name not in ("v", "type", "at")}


def test_fields_and_types_from_a_later_release_are_passed_over():
    memory = wrap(Store())
    memory.add("tea", user_id="u1")
    rules, first = governor(memory), memory.forget("u1")
    signed = own_fields(*entries(rules.ledger, "receipt"))
    stores = [
        store | NEW | {"copies": [copy | NEW for copy in store["copies"]]} for store in signed["stores"]
    ]
    later = signed | NEW | {"id": "later", "sets": ["receipt/later"], "stores": stores}
    rules.ledger.commit(lambda log: log.certify("receipt", **later))
    rules.ledger.commit(lambda log: log.append("later_type", subjects=signed["subjects"], **NEW))

    receipt = rules.receipt("later")
    assert (receipt.stores, receipt.to_dict()["stores"]) == (first.stores, stores)
    assert verify_receipt(receipt.to_json(), rules.ledger.verifier_key).complete
    assert [event.type for event in rules.timeline("u1")][-2:] == ["receipt", "later_type"]
    assert (rules.recheck("u1").complete, rules.receipts("u1")[-1].follows) == (True, "later")


def test_an_entry_that_lacks_a_field_is_reported_and_never_passed_over():
    memory = wrap(Store())
    memory.add("tea", user_id="u1")
    ledger = governor(memory).ledger
    [write] = entries(ledger, "write")
    ledger.commit(lambda log: log.append("inventory", subjects=write.subjects))
    with pytest.raises(LedgerUnavailableError, match="malformed"):
        memory.forget("u1")
