"""The everyday erasures are verified in one call, however much proof that takes."""

import pytest

from kit.mem0 import files_holding, open_mem0
from quietus.governance import Governor
from quietus.wrap import governor, wrap

SECRET = "Keeps a tapir in Tromso"


def texts(memory, user):
    return [row["memory"] for row in memory.get_all(filters={"user_id": user})["results"]]


def test_an_erasure_and_its_recheck(memory, tmp_path):
    memory.add(SECRET, user_id="ada")
    for receipt in memory.forget("ada"), governor(memory).recheck("ada"):
        assert receipt.complete, receipt.downstream_error
    assert files_holding(tmp_path, SECRET) == []


def test_a_memory_that_has_expired(memory, tmp_path):
    memory.add(SECRET, user_id="ada", infer=False, expiration_date="2001-01-01")
    assert texts(memory, "ada") == []
    receipt = memory.forget("ada")
    assert (receipt.complete, receipt.data_found, files_holding(tmp_path, SECRET)) == (True, True, [])


@pytest.mark.parametrize("infer", [False, True])
def test_two_people_with_the_same_words(memory, tmp_path, infer):
    memory.add(SECRET, user_id="ada", infer=infer)
    kept = memory.add(SECRET, user_id="bob", infer=infer)["results"][0]["id"]
    assert memory.forget("ada").complete
    assert (texts(memory, "ada"), texts(memory, "bob"), len(memory.history(kept))) == ([], [SECRET], 1)
    assert len(memory.db.get_last_messages("user_id=bob")) == infer
    assert memory.forget("bob").complete
    assert files_holding(tmp_path, SECRET) == []


@pytest.mark.parametrize("read", [False, True], ids=["left out", "given to the erasure"])
def test_a_second_store_that_has_never_held_the_person(memory, ledger, tmp_path, read):
    second = wrap(open_mem0(tmp_path / "second"), ledger=ledger, name="second")
    memory.add(SECRET, user_id="ada")
    second.add("tea", user_id="bob")
    with Governor(ledger, {"mem0": memory, "second": second}) as both:
        receipt = (both if read else memory).forget("ada")
    assert (receipt.complete, "store:second" in receipt.not_covered) == (True, not read)
    assert texts(second, "bob") == ["tea"]
