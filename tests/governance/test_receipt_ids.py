"""A receipt for several ids says which had data, and opens for each."""

import json

import pytest

from kit.stores import Store
from quietus.governance import Governor
from quietus.governance.receipts.certificate import certificate_page
from quietus.wrap import NotGenuineError, governor, verify_receipt, wrap

pytestmark = pytest.mark.on_both

IDS = "Uma-typo", "uma@x.org", "uma-old"


@pytest.fixture
def memory():
    (store := Store()).add("older than the ledger", user_id="uma-old")
    memory = wrap(store, watch_days=0)
    memory.add("tea", user_id="uma@x.org")
    return memory


def forget(memory, **options):
    return memory.forget(IDS[0], aliases=IDS[1:], requested_by="the-dpo", **options)


def found(result):
    return [(each.id, each.data_found) for each in result.ids]


def test_a_preview_and_a_receipt_say_which_id_had_no_data(memory):
    preview, receipt = forget(memory, dry_run=True), forget(memory)
    fetched = governor(memory).receipt(receipt.certificate.certificate_id)
    for result in preview, receipt, fetched:
        assert found(result) == [("Uma-typo", False), ("uma@x.org", True), ("uma-old", True)]
        assert '"Uma-typo"' in result.warning
        assert "uma" not in repr(result).lower()
    assert preview.to_dict()["ids"][0] == {"id": "Uma-typo", "data_found": False}
    assert "no data found under 1 of 3 ids" in repr(receipt)
    assert "for some of the ids given" in certificate_page(governor(memory).ledger, receipt)
    log = str([each.fields for each in governor(memory).ledger.entries()])
    assert not any(name in log for name in IDS)


def test_ids_that_all_had_data_raise_no_warning_then_or_at_a_recheck(memory):
    assert memory.forget("uma-old", aliases=["uma@x.org"]).warning is None
    assert found(governor(memory).recheck("uma@x.org")) == [("uma@x.org", True), ("uma-old", True)]


def test_a_receipt_opens_for_each_of_its_ids_and_for_no_other(memory):
    text, key = forget(memory).to_json(), governor(memory).ledger.verifier_key
    for name in IDS:
        assert name in dict(found(verify_receipt(text, key, subject_id=name)))
    assert found(verify_receipt(text, key)) == [("Uma-typo", False), (None, True), (None, True)]
    for other in "uma", "the-dpo":
        with pytest.raises(NotGenuineError, match="another subject"):
            verify_receipt(text, key, subject_id=other)


@pytest.mark.parametrize("fetched_by", IDS)
def test_after_the_watch_a_copy_opens_for_each_id_and_names_no_other(memory, fetched_by):
    first, rules = forget(memory), governor(memory)
    rules.recheck(IDS[0])
    assert rules.watched() == []
    copy, key = rules.receipts(fetched_by)[0], rules.ledger.verifier_key
    assert [each.id for each in copy.ids if each.id] == [fetched_by]
    assert copy.certificate.salt == (first.certificate.salt if fetched_by == IDS[0] else None)
    for name in IDS:
        assert verify_receipt(copy.to_json(), key, subject_id=name).complete
    with pytest.raises(NotGenuineError, match="another subject"):
        verify_receipt(copy.to_json(), key, subject_id="uma")
    with pytest.raises(NotGenuineError, match="names nobody"):
        verify_receipt(rules.receipts()[0].to_json(), key, subject_id=fetched_by)


def test_another_receipts_id_key_opens_nothing(memory):
    rules = governor(memory)
    for first, alias in ("a", "a2"), ("b", "b2"):
        memory.forget(first, aliases=[alias])
        rules.recheck(first)
    theirs, ours = rules.receipts("a2")[0].to_dict(), rules.receipts()[2].to_dict()
    ours["certificate"]["proof"] += theirs["certificate"]["proof"].splitlines(keepends=True)[-1]
    for name in "a2", "b2":
        with pytest.raises(NotGenuineError, match="another subject"):
            verify_receipt(json.dumps(ours), rules.ledger.verifier_key, subject_id=name)


def test_the_page_says_in_words_which_store_was_not_read():
    a, b = wrap(Store(), name="a"), wrap(Store(), name="crm_eu")
    a.add("tea", user_id="u1")
    b.add("milk", user_id="u2")
    page = certificate_page(Governor().ledger, a.forget("u1"))
    assert "The store &#34;crm_eu&#34;. It was not read" in page
