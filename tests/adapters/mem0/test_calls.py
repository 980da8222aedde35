"""Ids are read as Mem0 reads them, and a call that cannot be read is anybody's."""

from enum import Enum, IntEnum
from uuid import UUID

import pytest
from mem0 import Memory

from kit.mem0 import files_holding, open_mem0
from quietus.governance import Governor
from quietus.wrap import InvalidSubjectError, LegalHoldError, SubjectForgottenError, governor, wrap

SECRET = "zanzibar"
Name = Enum("Name", {"ADA": "ada"}, type=str)
Number = Enum("Number", {"ADA": 7}, type=int)


class Masked(str):
    def __str__(self):
        return "***"


class PassesOn(Memory):
    def delete(self, *args, **kwargs):
        return super().delete(*args, **kwargs)

    def delete_all(self, *args, **kwargs):
        return super().delete_all(*args, **kwargs)


class Renames(Memory):
    def add(self, text, person):
        return super().add(text, user_id=person, infer=False)

    def update(self, key, text):
        return super().update(key, text)

    def delete(self, memory_id, *more, also=()):
        for key in [*(memory_id if isinstance(memory_id, list) else [memory_id]), *more, *also]:
            super().delete(key)

    def delete_all(self, user_id=None, partner=None):
        for each in filter(None, (user_id, partner)):
            super().delete_all(user_id=each)


class Rows:
    def __init__(self):
        self.rows = {}

    def add(self, text, user_id):
        self.rows.setdefault(user_id, []).append(text)

    def get_all(self, user_id):
        return self.rows.get(user_id, [])

    search = get_all

    def delete_all(self, user_id):
        self.rows.pop(user_id, None)


def add(memory, user_id="ada", text=SECRET, **options):
    return Memory.add(memory, text, user_id=user_id, infer=False, **options)["results"][0]["id"]


def add_wrapped(memory, user_id="ada", text=SECRET, **options):
    return memory.add(text, user_id=user_id, infer=False, **options)["results"][0]["id"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "user", [Name.ADA, Masked(" ada "), Number.ADA, IntEnum("Plain", {"ADA": 7}).ADA, UUID(int=7)], ids=repr
)
def test_holds_erasure_and_the_fence_read_an_id_as_mem0_does(memory, tmp_path, user):
    key = add_wrapped(memory, user)
    hold = governor(memory).holds.add(subject_id=user, reason="a dispute")
    with pytest.raises(LegalHoldError):
        memory.delete(key)
    governor(memory).holds.release(hold.id)
    memory.delete(Enum("Key", {"FIRST": key}, type=str).FIRST)
    assert memory.forget(user).complete
    assert files_holding(tmp_path, SECRET) == []
    with pytest.raises(SubjectForgottenError):
        add_wrapped(memory, user)


def test_an_enum_as_a_memory_id_meets_the_hold(memory):
    key = Enum("Key", {"FIRST": add_wrapped(memory)}, type=str).FIRST
    governor(memory).holds.add(subject_id="ada", reason="a dispute")
    with pytest.raises(LegalHoldError):
        memory.delete(key)


def test_metadata_gives_a_memory_no_other_owner(memory):
    key = add_wrapped(memory, "bob", metadata={"user_id": "ada"})
    memory.update(key, "tea", metadata={"user_id": "ada"})
    assert memory.get(key)["user_id"] == "bob"
    assert "user_id" not in memory.get(add_wrapped(memory, None, agent_id="a", metadata={"user_id": "ada"}))


def test_an_int_enum_is_its_number_to_a_client_that_compares_it(raw, ledger):
    rows = wrap(Rows(), ledger=ledger)
    rows.add(SECRET, Number.ADA)
    hold = governor(rows).holds.add(subject_id=Number.ADA, reason="a dispute")
    with pytest.raises(LegalHoldError):
        rows.delete_all(7)
    governor(rows).holds.release(hold.id)
    assert rows.forget(Number.ADA).complete
    assert rows.rows == {}
    with pytest.raises(InvalidSubjectError, match="by its name"):
        Governor(ledger, {"rows": rows, "mem0": raw}).forget(Number.ADA)


def test_arguments_that_an_override_passes_on_are_named_by_mem0s_method(tmp_path, ledger):
    memory = wrap(open_mem0(tmp_path / "mem0", PassesOn), ledger=ledger)
    held, free = add_wrapped(memory), add_wrapped(memory, "bob")
    governor(memory).holds.add(subject_id="ada", reason="a dispute")
    for call in (lambda: memory.delete(held), lambda: memory.delete_all("ada")):
        with pytest.raises(LegalHoldError):
            call()
    memory.delete(free)
    memory.delete_all("bob")


def test_a_destroying_call_that_cannot_be_read_meets_every_hold(tmp_path, ledger):
    raw = open_mem0(tmp_path / "mem0", Renames)
    held, free, memory = add(raw), add(raw, "bob"), wrap(raw, ledger=ledger)
    governor(memory).holds.add(subject_id="ada", reason="a dispute")
    for call in (
        lambda: memory.update(held, "tea"),
        lambda: memory.delete(free, held),
        lambda: memory.delete(free, also=[held]),
        lambda: memory.delete([held]),
        lambda: memory.delete_all("bob", "ada"),
    ):
        with pytest.raises(LegalHoldError):
            call()
    assert raw.get(held)["memory"] == SECRET


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "call"),
    [
        (PassesOn, lambda memory, key: memory.delete(key)),
        (Renames, lambda memory, key: memory.delete([key])),
        (Renames, lambda memory, key: memory.add(SECRET, "ada")),
    ],
)
def test_a_replica_whose_subclass_took_the_call_must_be_read(replica, ledger, tmp_path, kind, call):
    first, second = wrap(replica("a"), ledger=ledger), wrap(replica("b", kind=kind), ledger=ledger)
    governor(second).close()
    call(second, add_wrapped(first))
    assert first.forget("ada").verdict == "unknown"
    assert second.forget("ada").complete
    assert files_holding(tmp_path, SECRET) == []
