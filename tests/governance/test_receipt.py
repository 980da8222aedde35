import base64
import json
from datetime import date, timedelta
from functools import reduce
from operator import getitem

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kit.stores import Store
from quietus.ledger import Ledger
from quietus.ledger.tlog.proof import Proof
from quietus.wrap import NotGenuineError, governor, verify_receipt, wrap


@pytest.fixture(scope="module")
def issued(tmp_path_factory):
    memory = wrap(Store(), ledger=tmp_path_factory.mktemp("ledger"), backup_retention_days=30)
    memory.add("tea", user_id="u1")
    return memory.forget("u1", requested_by="dpo"), governor(memory).ledger.verifier_key


def paths(value, path=()):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        yield (*path, key)
        yield from paths(child, (*path, key))


def test_a_receipt_has_its_documented_form(issued):
    document = issued[0].to_dict()
    certificate, (store,) = document.pop("certificate"), document.pop("stores")
    assert document == {
        "version": 1,
        "kind": "erasure",
        "follows": None,
        "verdict": "verified",
        "complete": True,
        "data_found": True,
        "downstream": {"called": True, "ok": True, "verified": True, "error": None},
        "not_covered": ["backups", "llm_provider_logs", "mentions_in_other_subjects"],
    }
    assert store["copies"] == [
        {"name": "memories", "found_before": 1, "remaining": 0, "verdict": "verified", "reason": None}
    ]
    assert store["backups_expire_by"] == str(
        date.fromisoformat(certificate["issued_at"][:10]) + timedelta(30)
    )
    assert (certificate["subject_id"], certificate["requested_by"]) == ("u1", "dpo")
    header, extra = certificate["proof"].splitlines()[:2]
    assert header == "c2sp.org/tlog-proof@v1"
    assert json.loads(base64.b64decode(extra.removeprefix("extra ")))["verdict"] == "verified"


def test_no_field_can_be_removed_or_replaced(issued):
    receipt, key = issued
    for *parents, last in paths(receipt.to_dict()):
        for value in (..., None, True, False, 0, 1, 1.0, "", "unknown", [], {}):
            document = receipt.to_dict()
            parent = reduce(getitem, parents, document)
            if value is ...:
                del parent[last]
            elif repr(parent[last]) == repr(value) or (last, value) == ("requested_by", None):
                continue  # Unchanged, or the copy that the ledger gives out by id after the watch.
            else:
                parent[last] = value
            with pytest.raises(NotGenuineError):
                verify_receipt(json.dumps(document), key)


@settings(max_examples=400)
@given(data=st.data())
def test_no_text_in_a_receipt_can_be_edited(issued, data):
    receipt, key = issued
    document = receipt.to_dict()
    texts = [path for path in paths(document) if isinstance(reduce(getitem, path, document), str)]
    *parents, last = data.draw(st.sampled_from(texts) | st.just(("certificate", "proof")))
    parent = reduce(getitem, parents, document)
    old = parent[last]
    at, cut = data.draw(st.integers(0, 10_000)) % (len(old) + 1), data.draw(st.integers(0, 2))
    parent[last] = old[:at] + data.draw(st.text("Aa0=\n é\ud800", max_size=2)) + old[at + cut :]
    if parent[last] != old:
        with pytest.raises(NotGenuineError):
            verify_receipt(json.dumps(document), key)


def test_a_cut_padded_or_foreign_receipt_gets_one_line(issued, tmp_path):
    text, key = issued[0].to_json(), issued[1]
    cases = [(text[:size], key, None) for size in range(0, len(text), 97)]
    cases += [(other, key, None) for other in (b"\xff", "[]", "null", "[" * 100_000)]
    cases += [('{"note": 1,' + text[1:], key, None), ('{"verdict": "unknown",' + text[1:], key, None)]
    cases += [(text, Ledger(tmp_path).verifier_key, None), (text, [], None), (text, key, "u2")]
    for document, keys, subject in cases:
        with pytest.raises(NotGenuineError, match=r"\A.+\Z"):
            verify_receipt(document, keys, subject_id=subject)
    assert verify_receipt(text, key, subject_id="u1") == issued[0]


@pytest.mark.parametrize(
    "change", [{"version": "1"}, {"kind": "other"}, {"stores": [1]}, {"request": 1}, None]
)
def test_a_signed_entry_that_is_a_malformed_receipt_is_refused(issued, tmp_path, change):
    document, ledger = issued[0].to_dict(), Ledger(tmp_path / "forger")
    fields = {**Proof.parse(document["certificate"]["proof"]).entry().fields, **change} if change else {}
    document["certificate"]["proof"] = str(ledger.commit(lambda log: log.certify("receipt", **fields)))
    with pytest.raises(NotGenuineError, match="malformed receipt"):
        verify_receipt(json.dumps(document), ledger.verifier_key)
