from contextlib import nullcontext

import pytest

from kit.stores import Store, texts
from quietus.wrap import Adapter, Copy, SubjectForgottenError, governor, wrap


def with_history(store, history, **options):
    adapter = Adapter(
        "notes",
        calls={"add": "write", "delete_all": "delete_subject"},
        delete=Store.delete_all,
        copies=[
            Copy("memories", Store.get_all),
            Copy("history", lambda _, user: history.get(user, []), lambda _, user: history.pop(user, None)),
        ],
    )
    memory = wrap(store, adapter=adapter, **options)
    memory.add("tea", user_id="u1", run_id="r1")
    memory.add("milk", user_id="u1", run_id="r2")
    return memory


@pytest.mark.parametrize(
    ("mode", "kind", "verdict"),
    [
        ("observe", "store_delete", "still_present"),
        ("purge", "store_delete", "verified"),
        ("forget", "erasure", "verified"),
    ],
)
def test_the_stores_own_delete_files_a_receipt(mode, kind, verdict):
    filed, history = [], {"u1": ["tea"]}
    memory = with_history(Store(), history, on_delete=mode, on_receipt=filed.append)
    assert memory.delete_all(user_id="u1") == {"message": "deleted"}
    assert filed == governor(memory).receipts("u1")
    assert [(each.kind, each.verdict, each.complete) for each in filed] == [(kind, verdict, mode == "forget")]
    assert (filed[0].stores[0].copies[0].found_before, bool(history)) == (2, mode == "observe")
    assert governor(memory).recheck("u1").complete == (mode == "forget")
    with pytest.raises(SubjectForgottenError) if mode == "forget" else nullcontext():
        memory.add("more", user_id="u1")


@pytest.mark.parametrize("mode", ["observe", "purge", "forget"])
def test_a_narrower_or_failed_delete_never_touches_the_rest(mode):
    store, history = Store(), {"u1": ["tea"]}
    memory = with_history(store, history, on_delete=mode)
    memory.delete_all(user_id="u1", run_id="r1")
    assert not governor(memory).receipts()
    store.throw = {"delete_all"}
    with pytest.raises(ConnectionError):
        memory.delete_all("u1")
    assert [each.verdict for each in governor(memory).receipts()] == ["still_present"]
    memory.add("more", user_id="u1")
    assert (texts(store), history) == (["milk", "more"], {"u1": ["tea"]})


class Paged(Store):
    """Lists and deletes two rows at a time, and then lets another caller in."""

    def get_all(self, user_id=None):
        return self._of(user_id)[:2]

    def delete_all(self, user_id=None):
        for row in self.get_all(user_id):
            del self.rows[row["id"]]
        self.meanwhile()


@pytest.mark.parametrize(
    ("write", "recorded", "verdict"),
    [("update", True, "still_present"), ("add", True, "still_present"), ("add", False, "unknown")],
)
def test_a_write_that_races_the_stores_own_delete_excuses_no_old_row(write, recorded, verdict):
    memory = wrap(store := Paged())
    for text in ("tea", "milk", "rum", "gin"):
        (memory if recorded else store).add(text, user_id="u1")
    if write == "add":
        store.meanwhile = lambda: memory.add("new", user_id="u1")
    else:
        store.meanwhile = lambda: memory.update("m2", "new")
    memory.delete_all(user_id="u1")
    [receipt] = governor(memory).receipts("u1")
    assert (receipt.verdict, "gin" in texts(store)) == (verdict, True)
    assert ("remains" if recorded else "written_since") in receipt.downstream_error


def test_a_row_added_during_the_stores_own_delete_is_not_said_to_remain():
    memory = wrap(store := Paged())
    memory.add("tea", user_id="u1")
    store.meanwhile = lambda: memory.add("new", user_id="u1")
    memory.delete_all(user_id="u1")
    [receipt] = governor(memory).receipts("u1")
    assert (receipt.verdict, texts(store)) == ("unknown", ["new"])
    assert "written_since" in receipt.downstream_error
