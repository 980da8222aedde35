"""What version 2 of the report corrects. Later versions keep it."""

import json
from itertools import count

import pytest

from kit.stores import Store
from quietus.governance.evidence import verify_evidence, write_evidence
from quietus.wrap import governor, wrap


@pytest.fixture
def bundle(tmp_path):
    numbers = count()

    def made(memory):
        folder, ledger = tmp_path / f"bundle-{next(numbers)}", governor(memory).ledger
        assert write_evidence(ledger, folder) == verify_evidence(folder, ledger.verifier_key)
        report = json.loads((folder / "evidence.json").read_text())
        assert f"\nversion {report['version']}\n" in (folder / "manifest").read_text()
        return report

    return made


def test_a_failed_probe_is_no_failed_erasure_and_hides_none(bundle):
    memory = wrap(Store(lie=True))
    assert governor(memory).doctor(timeout=0.2)[0].problem
    governor(memory).recheck(*governor(memory).watched(), timeout=0.2)
    report = bundle(memory)
    assert (report["version"], any(report["attention"].values())) == (4, False)
    assert {row["kind"] for row in report["simulations"]["receipts"]["rows"]} == {"probe"}
    memory.add("tea", user_id="u1")
    memory.forget("u1", timeout=0.2)
    assert bundle(memory)["attention"]["still_present"] == 1


@pytest.fixture
def left_in_b():
    (store := Store(lie=True)).add("older than the ledger", user_id="u1")
    a, b = wrap(Store(), name="a"), wrap(store, name="b")
    a.add("tea", user_id="u1")
    b.delete_all(user_id="u1")
    store.lie = False
    return a, b


def test_what_is_still_present_in_one_store_is_counted_until_that_store_is_clean(bundle, left_in_b):
    a, b = left_in_b
    a.forget("u1")
    assert bundle(a)["attention"]["still_present"] == 1
    b.forget("u1")
    assert bundle(a)["attention"]["still_present"] == 0


def test_a_verified_receipt_that_leaves_a_store_out_does_not_clear_that_store(bundle, left_in_b):
    a, b = left_in_b
    ledger = governor(a).ledger
    a.forget("u1")
    last = [each.fields for each in ledger.entries() if each.type == "receipt"][-1]
    only_a = {**last, "id": "older-release", "verdict": "verified", "stores": last["stores"][:1], "sets": []}
    ledger.commit(lambda transaction: transaction.certify("receipt", **only_a))
    report = bundle(a)
    assert (report["version"], report["attention"]["still_present"]) == (4, 1)
    b.forget("u1")
    assert bundle(a)["attention"]["still_present"] == 0
