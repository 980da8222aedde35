"""Provenance, time travel, citations and kept content, on real Mem0."""

import asyncio
import json
import time
from datetime import UTC, date, datetime

import pytest
from mem0 import AsyncMemory

from kit.mem0 import files_holding, open_mem0
from kit.postgres import ledger_in
from quietus.ledger.vault.vault import StoredObject
from quietus.wrap import InvalidInputError, NotFoundError, RetentionRule, governor, provenance, wrap

pytestmark = pytest.mark.on_both


@pytest.fixture
def raw(tmp_path):
    return open_mem0(tmp_path / "mem0")


@pytest.fixture
def memory(raw, tmp_path):
    return wrap(raw, ledger=ledger_in(tmp_path), keep_content=True)


def add(memory, text, subject="u1", **declared):
    with provenance(**declared):
        return memory.add(text, user_id=subject)["results"][0]["id"]


def now():
    """Apart from the entries on both sides, whose clock counts milliseconds."""
    time.sleep(0.002)
    moment = datetime.now(UTC)
    time.sleep(0.002)
    return moment


def texts(memory, t, **options):
    return [each.version.text for each in governor(memory).as_of(t, subject_id="u1", **options).memories]


def cited(memory):
    hits = governor(memory).cite(memory.get_all(filters={"user_id": "u1"})).hits
    return {hit.memory_id: (hit.status, hit.reason) for hit in hits}


def sealed_content(memory):
    governor(memory).ledger.flush()
    with governor(memory).ledger.read() as view:
        return view.sql.execute("SELECT name FROM sealed WHERE name LIKE 'content/%'").fetchall()


def test_a_default_write_has_an_actor_and_records_nothing_more(raw, tmp_path):
    memory = wrap(raw, ledger=ledger_in(tmp_path))
    key = add(memory, "Berlin")
    [event] = governor(memory).timeline("u1")
    assert (event.actor, event.authenticated, event.declared) == ("application", False, None)
    fields = governor(memory).ledger.entries(event.entry)
    assert not {"actor", "declared", "kept", "texts"} & {name for each in fields for name in each.fields}
    assert sealed_content(memory) == []
    assert cited(memory) == {key: ("cannot_tell", "text_not_kept")}


def test_a_memory_has_its_chain_of_versions_and_is_found_from_its_source(memory):
    source = add(memory, "Moved house", "u2")
    with provenance(actor="outer", tags=["a"]):
        key = add(memory, "Berlin", actor="bot", source_ref="t/1", tags=["b"], derives_from=[source.upper()])
        memory.update(key, "Paris")
    memory.delete(key)
    found = governor(memory).provenance(key)
    assert [(v.type, v.actor, v.source_ref, v.tags, v.derives_from, v.text) for v in found.versions] == [
        ("write", "bot", "t/1", ("a", "b"), (source,), "Berlin"),
        ("update", "outer", None, ("a",), (), "Paris"),
        ("delete", "application", None, (), (), None),
    ]
    assert found.deleted
    ledger = governor(memory).ledger
    with ledger.read() as view:
        derived = view.trail([view.vault.reference("memory", source)])
    assert [entry.index for entry in derived] == [found.versions[0].entry]
    assert ledger.verify().faults == ()
    with pytest.raises(NotFoundError):
        governor(memory).provenance("no-such-memory")


@pytest.mark.slow
def test_recorded_time_and_valid_time_answer_differently(memory):
    before = now()
    key = add(memory, "Paris", valid_from=date(2022, 1, 1))
    first = now()
    with provenance(valid_from="2020-01-01T01:00:00+01:00"):
        memory.update(key, "Berlin")
    second = now()
    memory.delete(key)
    assert [texts(memory, t) for t in (before, first, second, now())] == [[], ["Paris"], ["Berlin"], []]
    valid = [texts(memory, t, axis="valid") for t in ("2019-12-31", "2020-01-01", "2023-01-01", now())]
    assert valid == [[], ["Berlin"], ["Paris"], []]
    assert texts(memory, "2021-01-01", axis="valid", known_at=first) == []


@pytest.mark.slow
def test_a_reset_ends_every_memory(memory):
    key = add(memory, "Berlin")
    memory.reset()
    assert governor(memory).provenance(key).deleted
    assert texts(memory, now()) == []


def test_a_citation_compares_what_the_store_stored_and_not_what_was_sent(memory, raw):
    same, edited = add(memory, "Berlin\nand a line that the model drops"), add(memory, "Tea")
    stranger = add(raw, "Behind our back")
    raw.update(edited, "Coffee")
    assert cited(memory) == {
        same: ("matches", None),
        edited: ("changed", "text_differs"),
        stranger: ("unrecorded", "no_write_names_it"),
    }
    memory.delete(same)
    hits = governor(memory).cite([{"id": same, "memory": "Berlin"}, {"id": edited}, "text"]).hits
    assert [hit.reason for hit in hits] == ["recorded_as_deleted", "hit_has_no_text", "hit_has_no_id"]
    with pytest.raises(InvalidInputError):
        governor(memory).cite("Berlin")


def test_kept_words_go_dark_at_erasure_and_the_log_still_verifies(memory, tmp_path):
    key, then = add(memory, "Zanzibar", actor="Quentin", source_ref="Xylophone"), now()
    assert "Zanzibar" in governor(memory).export("u1").history[0]["body"]
    assert not any(files_holding(tmp_path / "ledger", word) for word in ("Zanzibar", "Quentin", "Xylophone"))
    assert memory.forget("u1").complete
    assert sealed_content(memory) == []
    governor(memory).readmit("u1")
    add(memory, "Back again", actor="new")
    found = governor(memory).provenance(key)
    first = found.versions[0]
    assert (first.actor, first.source_ref, first.declared) == ("unknown", None, "erased")
    assert (first.body, texts(memory, then), found.deleted) == (None, [None], True)
    assert governor(memory).ledger.verify().faults == ()


@pytest.mark.slow
def test_erasing_one_memory_drops_its_bodies_and_leaves_the_others(memory):
    gone, kept = add(memory, "Zanzibar"), add(memory, "Tea")
    memory.update(gone, "Zanzibar City")
    assert governor(memory).forget_memory(gone).verdict == "verified"
    assert "Zanzibar" not in json.dumps(governor(memory).provenance(gone).to_dict())
    assert len(sealed_content(memory)) == 2
    assert cited(memory) == {kept: ("matches", None)}
    assert governor(memory).apply_retention([RetentionRule(older_than_days=1e-9)]).due == 1
    assert sealed_content(memory) == []


@pytest.mark.slow
def test_the_stores_own_delete_of_a_subject_drops_its_bodies(memory):
    add(memory, "Zanzibar")
    memory.delete_all(user_id="u1")
    assert sealed_content(memory) == []


@pytest.mark.parametrize("edit", ["resealed", "garbled", "removed"])
@pytest.mark.slow
def test_an_edit_of_the_sealed_words_shows(memory, tmp_path, edit):
    add(memory, "Berlin", actor="bot")
    ledger = governor(memory).ledger
    [write] = [entry for entry in ledger.entries() if entry.type == "write"]
    subject, name = write.subjects[0], f"declared/{write.index}"
    ledger.commit(
        {
            "resealed": lambda t: t.vault.put_content(subject, name, b'{"actor":"someone else"}'),
            "garbled": lambda t: t.sql.execute(
                "UPDATE sealed SET value = ? WHERE name LIKE '%declared%'", (b"x",)
            ),
            "removed": lambda t: t.vault.drop_content(subject, name),
        }[edit]
    )
    [event] = governor(memory).timeline("u1")
    assert (event.actor, event.declared) == ("unknown", "altered")


@pytest.mark.slow
def test_each_task_declares_for_itself(tmp_path):
    memory = wrap(open_mem0(tmp_path / "mem0", AsyncMemory), ledger=ledger_in(tmp_path), keep_content=True)

    async def write(name):
        with provenance(actor=name):
            await memory.add(f"By {name}", user_id="u1", infer=False)

    async def both():
        await asyncio.gather(write("a"), write("b"))

    asyncio.run(both())
    versions = [each.version for each in governor(memory).as_of(now(), subject_id="u1").memories]
    assert {each.actor: each.text for each in versions} == {"a": "By a", "b": "By b"}


@pytest.mark.parametrize(
    "declared",
    [
        {"actor": " "},
        {"source_ref": "x" * 1025},
        {"valid_from": "01/03/2026"},
        {"valid_from": "2026-03-01T09:30"},
        {"valid_from": 5},
        {"derives_from": "one"},
        {"derives_from": [None]},
        {"derives_from": range(10**9)},
    ],
)
def test_a_bad_declaration_is_refused(declared):
    with pytest.raises(InvalidInputError), provenance(**declared):
        pass


@pytest.mark.slow
def test_a_source_of_another_kind_is_named_by_its_own_reference(memory):
    ledger, episode = governor(memory).ledger, StoredObject("episode", "e1")
    references = ledger.commit(lambda transaction: transaction.vault.index("someone", "zep", [episode]))
    key = add(memory, "Berlin", derives_from=["e1"])
    [version] = governor(memory).provenance(key).versions
    with ledger.read() as view:
        assert [entry.index for entry in view.trail(references)] == [version.entry]
    assert version.derives_from == ("e1",)
