"""A sealed Mem0 answers as a plain one does, and stores none of the words."""

import gc
import re
import weakref

import mem0.memory.main
import pytest
from mem0 import AsyncMemory, Memory

from kit.files.traces import DenseVectors
from kit.mem0 import files_holding, open_mem0
from kit.sealing import EVERY_WORD, WORDS, add_entity, comparable, done, found, populate, remember, texts
from kit.stores import Store
from quietus.cli.offline import EchoModel
from quietus.wrap import (
    InvalidInputError,
    RetentionRule,
    SealedStoreError,
    UnreadableRowError,
    governor,
    install,
    wrap,
)


class Prompts(EchoModel):
    def __init__(self):
        self.seen = []

    def generate_response(self, messages, **options):
        self.seen.append(messages[-1]["content"])
        return super().generate_response(messages, **options)


class ByLength:
    def rerank(self, query, rows, limit):
        return sorted(rows, key=lambda row: (len(row["memory"]), row["memory"]))[:limit]


def answers(memory, raw):
    raw.llm, raw.reranker, raw.embedding_model, ada = (
        Prompts(),
        ByLength(),
        DenseVectors(),
        {"user_id": "ada"},
    )
    ids = populate(memory, raw)["ada"]
    remember(memory, "ada", "Long gone", expiration_date="2020-01-01")
    again = done(memory.add("Long gone", user_id="ada"))
    done(memory.update(ids[3], "Met Priya in Zanzibar"))
    remember(memory, "ada", "Called Priya")
    calls = [
        *(memory.get(each) for each in ids),
        *(memory.history(each) for each in ids),
        memory.search(f"keeps {WORDS['ada'][2]}", filters=ada),
        memory.search("where is Priya", filters=ada, explain=True),
        memory.search("keeps", filters=ada, rerank=True, top_k=2),
        memory.search("keeps", filters={**ada, "topic": {"in": ["pets"]}}),
        memory.search("gone", filters=ada, show_expired=True),
    ]
    return comparable([again, *map(done, calls)]), texts(memory, "ada"), raw.llm.seen


@pytest.fixture
def names_are_entities(monkeypatch):
    """Stands in for spaCy."""

    def extract(text):
        return [("PROPER", each) for each in re.findall("Priya|Zanzibar", text)]

    monkeypatch.setattr(mem0.memory.main, "extract_entities", extract)
    monkeypatch.setattr(mem0.memory.main, "extract_entities_batch", lambda many: list(map(extract, many)))


@pytest.mark.usefixtures("names_are_entities")
@pytest.mark.parametrize("kind", [Memory, pytest.param(AsyncMemory, marks=pytest.mark.slow)])
def test_every_call_and_prompt_is_as_it_is_unsealed(tmp_path, kind):
    plain, raw = (open_mem0(tmp_path / name, kind) for name in ("plain", "sealed"))
    memory = wrap(raw, ledger=tmp_path / "sealed" / "ledger", seal=True)
    expected, sealed = answers(plain, plain), answers(memory, raw)
    assert sealed == expected
    assert "'entity_boost': 0.5" in repr(sealed)
    for word in [*EVERY_WORD, "Zanzibar", "Priya"]:
        assert files_holding(tmp_path / "plain", word)
        assert not files_holding(tmp_path / "sealed", word)
    assert isinstance(raw, kind)


def test_exports_drift_citations_and_retention_see_the_words(raw, ledger):
    memory = wrap(raw, ledger=ledger, seal=True, keep_content=True)
    keeper, ids = governor(memory), populate(memory, raw)
    export = keeper.export("ada")
    assert export.complete
    assert all(word in export.to_json() for word in WORDS["ada"])
    assert "quietus1:" not in export.to_json()
    cited = keeper.cite(memory.search("keeps", filters={"user_id": "ada"}))
    assert {each.status for each in cited.hits} == {"matches"}
    keeper.baseline()
    raw.update(ids["bob"][2], "Changed past the gate")
    [store] = keeper.drift().stores
    assert [(each.change, each.object_id) for each in store.drift] == [("changed", ids["bob"][2])]
    assert keeper.apply_retention([RetentionRule(older_than_days=0)]).verdict == "verified"
    assert texts(memory, "ada") == []


def test_one_memory_is_erased_from_an_entity_that_another_shares(memory, raw):
    gone, kept = (remember(memory, "ada", text) for text in ("Called Priya", "Met Priya"))
    for each in gone, kept:
        raw._upsert_entity("Priya", "PROPER", each, {"user_id": "ada"})
    assert memory.forget_memory(gone).verdict == "verified"
    [entity] = raw.entity_store.search("", raw.embedding_model.embed("Priya"), 1, {"user_id": "ada"})
    assert (entity.payload["data"], entity.payload["linked_memory_ids"]) == ("Priya", [kept])
    assert entity.score == pytest.approx(1)


def test_a_search_across_users_is_refused_and_one_within_a_single_key_is_not(memory):
    memory.add("The agent likes tea", agent_id="helper")
    memory.add("Ada likes tea", user_id="ada", run_id="call")
    assert len(memory.search("likes tea", filters={"agent_id": "helper"})["results"]) == 1
    assert len(memory.search("likes tea", filters={"run_id": "call"})["results"]) == 1
    memory.add("Bob likes tea", user_id="bob", agent_id="helper")
    for filters in (
        {"agent_id": "helper"},
        {"user_id": "*"},
        {"agent_id": "helper", "NOT": [{"user_id": "bob"}]},
    ):
        with pytest.raises(SealedStoreError, match="several users"):
            memory.search("likes tea", filters=filters)
    assert len(memory.get_all(filters={"agent_id": "helper"})["results"]) == 2


def test_named_metadata_is_sealed_and_no_filter_can_use_it(raw, ledger, tmp_path):
    memory, word = wrap(raw, ledger=ledger, seal=True, seal_fields=["diagnosis"]), WORDS["ada"][0]
    key = remember(memory, "ada", "Saw a doctor", metadata={"diagnosis": {"name": word}, "ward": "east"})
    assert memory.get(key)["metadata"] == {"diagnosis": {"name": word}, "ward": "east"}
    assert not files_holding(tmp_path, word)
    for name in ("diagnosis", "diagnosis.name", "data"):
        with pytest.raises(SealedStoreError, match=f"`{name}` is sealed"):
            memory.search("doctor", filters={"user_id": "ada", "OR": [{name: word}]})
        with pytest.raises(SealedStoreError):
            memory.get_all(filters={"user_id": "ada", name: word})


@pytest.mark.parametrize("change", ["user", "row", "bytes"])
def test_a_row_that_was_tampered_with_is_an_error_that_names_it(memory, raw, change):
    key, other = (remember(memory, "ada", text, infer=False) for text in ("Likes tea", "Likes rum"))
    client, name = raw.vector_store.client, raw.collection_name
    own, others = (client.retrieve(name, [each])[0].payload["data"] for each in (key, other))
    payload = {"user": {"user_id": "bob"}, "row": {"data": others}, "bytes": {"data": own[:-8]}}[change]
    client.set_payload(name, payload, [key])
    user = payload.get("user_id", "ada")
    for call in (lambda: memory.get(key), lambda: texts(memory, user), lambda: found(memory, user, "tea")):
        with pytest.raises(UnreadableRowError, match=key):
            call()
    export = governor(memory).export(user)
    assert not export.complete
    assert "quietus1:" not in export.to_json()
    assert key in governor(memory).unseal()[0].problem
    assert memory.forget_memory(key).verdict == "verified"
    assert texts(memory, "ada") == ["Likes rum"]


def test_the_parts_that_a_reset_makes_are_sealed_too(memory, raw, tmp_path):
    populate(memory, raw)
    memory.reset()
    word = WORDS["ada"][0]
    add_entity(raw, word, remember(memory, "ada", f"Keeps {word}"), "ada")
    assert not files_holding(tmp_path, word)
    with pytest.raises(SealedStoreError):
        wrap(raw, ledger=tmp_path / "other")
    assert memory.forget("ada").complete


def test_an_installation_seals_the_client_that_a_framework_makes(tmp_path, ledger, monkeypatch):
    monkeypatch.setattr(mem0.embeddings.openai.OpenAIEmbedding, "embed", lambda *_: [0.1] * 64)
    with install(ledger=ledger, seal=True) as installed:
        memory = open_mem0(tmp_path / "mem0")
    memory.add(f"Keeps {WORDS['ada'][0]}", user_id="ada")
    assert found(memory, "ada", "keeps") == [f"Keeps {WORDS['ada'][0]}"]
    assert not files_holding(tmp_path, WORDS["ada"][0])
    assert installed.governor().forget("ada").sealing.key == "destroyed"


def test_a_dropped_client_lets_go_of_its_files(tmp_path, ledger):
    raw = open_mem0(tmp_path / "mem0")
    memory, alive = wrap(raw, ledger=ledger, seal=True), weakref.ref(raw)
    remember(memory, "ada", "Likes tea")
    found(memory, "ada", "tea")
    gc.disable()
    try:
        del raw, memory
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"seal": "yes"}, "True or False"),
        ({"seal_fields": ["topic"]}, "needs `seal`"),
        ({"seal": True, "seal_fields": "topic"}, "list of names"),
        ({"seal": True, "seal_fields": ["user_id"]}, "Mem0's own"),
        ({"seal": True, "ledger": None}, "a ledger that you have chosen"),
    ],
)
def test_a_bad_option_is_refused_and_changes_nothing(raw, ledger, monkeypatch, options, why):
    monkeypatch.delenv("QUIETUS_LEDGER")
    with pytest.raises(InvalidInputError, match=why):
        wrap(raw, **{"ledger": ledger, **options})
    assert type(raw) is Memory


def test_seal_is_never_ignored(raw, ledger):
    with pytest.raises(InvalidInputError, match="already wrapped without"):
        wrap(wrap(raw, ledger=ledger), seal=True)
    with pytest.raises(InvalidInputError, match="only the Mem0 library"):
        wrap(Store(), ledger=ledger, seal=True)
