"""A recorded memory that no read shows is never taken to be gone without proof."""

import enum
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from kit.stores import Store, texts
from quietus.governance import Governor, check_conformance
from quietus.wrap import Adapter, Copy, InvalidInputError, SubjectForgottenError, governor, wrap

pytestmark = pytest.mark.on_both
numbers = itertools.count()


def codes(receipt):
    return {code for store in receipt.stores for code in store.reason_codes}


class UniqueIds(Store):
    def __init__(self, **switches):
        super().__init__(**switches)
        self._ids = numbers


class NoIds(Store):
    def add(self, text, user_id=None):
        super().add(text, user_id)


class WithGet(UniqueIds):
    def get(self, memory_id):
        return None if memory_id in getattr(self, "unindexed", ()) else self.rows.get(memory_id)


class Skipping:
    """Its listing, and so its delete of a subject, miss the memories that say "skip"."""

    def _of(self, user_id):
        return [row for row in super()._of(user_id) if "skip" not in row["memory"]]


class SkipsWithGet(Skipping, WithGet):
    pass


class SkipsWithDelete(Skipping, UniqueIds):
    pass


def listing_only(**options):
    return Adapter(
        "notes",
        calls={"add": "write", "delete_all": "delete_subject"},
        delete=lambda client, subject: client.delete_all(subject),
        copies=[Copy("memories", lambda client, subject: client.get_all(subject))],
        add=lambda client, text, subject: client.add(text, subject),
        **options,
    )


@pytest.mark.parametrize("kind", [Store, UniqueIds, NoIds, WithGet])
@pytest.mark.parametrize("doctor", [False, True])
def test_two_unnamed_clients_of_one_class_are_not_taken_for_one_store(kind, doctor):
    one, other = wrap(kind()), wrap(left := kind())
    one.add("tea", user_id="u1")
    other.add("milk", user_id="u1")
    if doctor:
        governor(one).doctor()
    receipt = one.forget("u1")
    assert (receipt.verdict, codes(receipt), texts(left)) == ("unknown", {"other_client"}, ["milk"])
    assert (other.forget("u1").complete, texts(left), one.forget("u1").complete) == (True, [], True)


def test_an_id_from_another_store_never_deletes_a_stranger_in_this_one():
    one, other = wrap(store := Store()), wrap(Store())
    store.add("older than the ledger", user_id="stranger")
    one.add("tea", user_id="u1")
    other.add("milk", user_id="u1")
    assert (one.forget("u1").verdict, texts(store)) == ("unknown", ["older than the ledger"])


def test_clients_that_share_one_store_are_verified_in_one_call():
    stores = [UniqueIds() for _ in range(3)]
    for store in stores:
        store.rows = stores[0].rows
        wrap(store).add("tea", user_id="u1")
    assert wrap(stores[0]).forget("u1").complete


@pytest.mark.parametrize("kind", [SkipsWithGet, SkipsWithDelete])
def test_a_memory_that_the_listing_skips_is_deleted_by_id(kind):
    memory = wrap(store := kind())
    for text, subject in [("tea", "u1"), ("skip me", "u1"), ("skip mine", "u2")]:
        memory.add(text, user_id=subject)
    assert (memory.forget("u1").complete, texts(store)) == (True, ["skip mine"])


def test_a_skipped_memory_that_comes_back_or_stays_is_still_present():
    memory = wrap(store := SkipsWithGet())
    memory.add("skip me", user_id="u1")
    backup = dict(store.rows)
    memory.delete_all(user_id="u1")
    assert governor(memory).receipts("u1")[-1].verdict == "still_present"
    assert memory.forget("u1").complete
    store.rows.update(backup)
    assert governor(memory).recheck("u1").verdict == "still_present"


def test_a_client_that_can_only_list_is_unknown_and_names_both_remedies():
    memory = wrap(store := SkipsWithDelete(), adapter=listing_only())
    memory.add("tea", user_id="u1")
    memory.add("skip me", user_id="u1")
    for _ in range(2):
        receipt = memory.forget("u1")
        assert (receipt.verdict, codes(receipt), texts(store)) == ("unknown", {"not_listed"}, ["skip me"])
        governor(memory).doctor()
    assert all(remedy in receipt.downstream_error for remedy in ("get_memory", "rows_expire"))


def add_during_a_delete(memory, store):
    """The add lands after Quietus has listed the subject, and before the store deletes them."""
    store.gates = gates = Store(hang=["add", "delete_all"]).gates
    with ThreadPoolExecutor() as threads:
        adding = threads.submit(memory.add, "skip me", user_id="u1")
        assert gates["add"].reached.wait(60)
        deleting = threads.submit(memory.delete_all, user_id="u1")
        assert gates["delete_all"].reached.wait(60)
        for gate, call in ((gates["add"], adding), (gates["delete_all"], deleting)):
            gate.open()
            call.result()


def forget_while_the_listing_fails(memory, store):
    memory.add("skip me", user_id="u1")
    store.throw = {"get_all"}
    assert codes(memory.forget("u1")) == {"failed"}
    store.throw = set()


@pytest.mark.parametrize("delete_unseen", [add_during_a_delete, forget_while_the_listing_fails])
@pytest.mark.parametrize(("kind", "left"), [(WithGet, []), (SkipsWithGet, ["skip me"])])
def test_only_asking_by_id_tells_a_memory_deleted_unseen_from_a_hidden_one(delete_unseen, kind, left):
    memory = wrap(store := kind(), adapter=listing_only())
    memory.add("tea", user_id="u1")
    delete_unseen(memory, store)
    governor(memory).doctor()
    receipt = memory.forget("u1")
    assert (receipt.verdict, codes(receipt), texts(store)) == ("unknown", {"not_listed"}, left)

    by_id = listing_only(get_memory=WithGet.get, delete_memory=WithGet.delete)
    assert (wrap(store, adapter=by_id).forget("u1").complete, texts(store)) == (True, [])


@pytest.mark.parametrize("left", [0, 1])
def test_rows_that_are_declared_to_expire_may_be_missing_and_the_receipt_says_so(left):
    memory = wrap(store := UniqueIds(), adapter=listing_only(rows_expire=True))
    memory.add("tea", user_id="u1")
    store.rows.clear()
    for _ in range(left):
        memory.add("milk", user_id="u1")
    receipt = memory.forget("u1")
    assert (receipt.complete, "rows_declared_to_expire" in receipt.not_covered) == (True, True)


def test_an_expired_memory_that_can_be_asked_for_is_verified():
    memory = wrap(store := WithGet())
    memory.add("tea", user_id="u1")
    store.rows.clear()
    memory.add("milk", user_id="u1")
    assert memory.forget("u1").complete


def test_a_write_that_is_not_indexed_yet_is_not_taken_for_gone():
    class Lagging(WithGet):
        unindexed = ()

        def _of(self, user_id):
            return [row for row in super()._of(user_id) if row["id"] not in self.unindexed]

    memory = wrap(store := Lagging())
    memory.add("tea", user_id="u1")
    store.unindexed = [memory.add("milk", user_id="u1")["results"][0]["id"]]
    assert (codes(memory.forget("u1")), texts(store)) == ({"not_listed"}, ["milk"])
    store.unindexed = ()
    assert (memory.forget("u1").complete, texts(store)) == (True, [])


def test_a_history_row_is_no_proof_that_the_listing_works():
    history = {"u1": ["tea"]}
    copies = [
        Copy("memories", lambda *_: []),
        Copy("history", lambda _, user: history.get(user, []), lambda *_: history.clear()),
    ]
    adapter = Adapter("notes", calls={"add": "write"}, delete=lambda *_: None, copies=copies)
    memory = wrap(NoIds(), adapter=adapter)
    memory.add("tea", user_id="u1")
    assert codes(memory.forget("u1")) == {"nothing_shown"}


def test_a_memorys_id_in_a_history_does_not_account_for_the_memory():
    history = []
    copies = [
        Copy("memories", Store.get_all),
        Copy("history", lambda *_: list(history), lambda *_: history.clear()),
    ]
    memory = wrap(
        SkipsWithDelete(),
        adapter=Adapter("notes", calls={"add": "write"}, delete=Store.delete_all, copies=copies),
    )
    history += [memory.add(text, user_id="u1")["results"][0] for text in ("tea", "skip me")]
    assert codes(memory.forget("u1")) == {"not_listed"}


def test_a_reading_of_one_id_accounts_for_no_memory_of_its_alias():
    memory = wrap(SkipsWithDelete(), adapter=listing_only())
    memory.add("skip me", user_id="alias")
    memory.add("tea", user_id="u1")
    assert memory.forget("u1").complete
    assert codes(memory.forget("u1", aliases=["alias"])) == {"not_listed"}


class Nested(UniqueIds):
    def put(self, record, **options):
        return self.add(record["text"], record["owner"]["id"])

    def drop(self, record):
        self.delete_all(record["owner"]["id"])


def nested(subject):
    return Adapter(
        "nested",
        subject=subject,
        calls={"put": "write", "drop": "delete_subject"},
        delete=lambda client, subject: client.delete_all(subject),
        copies=[Copy("memories", lambda client, subject: client.get_all(subject))],
        add=lambda client, text, subject: client.put({"text": text, "owner": {"id": subject}}),
    )


def test_a_subject_that_no_write_takes_is_refused():
    with pytest.raises(InvalidInputError, match="no write of this client has an argument named 'namspace'"):
        wrap(Store(), adapter=listing_only(subject="namspace"))


def test_doctor_and_conformance_find_a_fence_that_does_not_hold():
    [problem] = check_conformance(Nested(), adapter=nested("namspace"), writes=2)
    [checkup] = Governor(stores={"main": nested("namspace").bind(store := Nested())}).doctor()
    assert ("fence" in problem, checkup.problem, store.rows) == (True, problem, {})


def test_a_function_finds_a_nested_subject():
    class Person(enum.StrEnum):
        ADA = "ada"

    adapter = nested(lambda arguments: arguments["record"]["owner"]["id"])
    assert check_conformance(Nested(), adapter=adapter, writes=2) == []
    memory, record = wrap(Nested(), adapter=adapter), {"text": "tea", "owner": {"id": Person.ADA}}
    memory.put(record)
    memory.drop({"owner": {"id": "ada"}})
    assert [each.kind for each in governor(memory).receipts("ada")] == ["store_delete"]
    assert memory.forget("ada").complete
    with pytest.raises(SubjectForgottenError):
        memory.put(record)
