"""Entities that the real spaCy extracts are erased with their person, and unlinked from one memory.

spaCy changes what Mem0 stores, so only a child process can import it. That process runs this file.
"""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

from kit.backends.programs import installed
from kit.backends.qdrant import EmbeddedQdrant
from kit.files.traces import DenseVectors
from kit.manual import ROOT
from kit.mem0 import add_entity, files_holding, keep_deleted_bytes
from quietus.wrap import governor, wrap

SAID = {
    "ada": [
        "I went to Zanzibar with Priya Raghunathan.",
        "My sister now lives in Zanzibar.",
        "I work for Thistlewood Logistics in Reykjavik.",
        "I had lunch with Priya Ragunatan.",
    ],
    "bob": ["I met Tomas Lindqvist in Reykjavik."],
}


@pytest.mark.slow
@pytest.mark.timeout(400)  # The first run installs spaCy.
def test_real_entities_are_unlinked_from_one_memory_and_erased_with_their_person(tmp_path):
    assert not importlib.util.find_spec("spacy"), "the other tests expect a Mem0 without spaCy"
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    prefix = installed(f"spacy-{python}", f"python={python}", "spacy-model-en_core_web_sm")
    child = subprocess.run(
        [sys.executable, __file__, prefix / f"lib/python{python}/site-packages", tmp_path],
        env={**os.environ, "PYTHONPATH": str(ROOT / "tests")},
        capture_output=True,
        text=True,
    )
    assert (child.returncode, child.stdout) == (0, "erased\n"), child.stderr


@pytest.mark.parametrize(("other", "stays"), [("met Priya R.", False), ("met PRIYA  Raghunathan", True)])
def test_a_shared_entity_outlives_a_memory_only_if_another_has_its_name(raw, memory, tmp_path, other, stays):
    erased, kept = (
        memory.add(text, user_id="ada", infer=False)["results"][0]["id"]
        for text in ("called Priya Raghunathan", other)
    )
    for memory_id in erased, kept:
        add_entity(raw, "Priya Raghunathan", memory_id, "ada")
    assert memory.forget_memory(erased).verdict == "verified"
    assert memory.get(kept)["memory"] == other
    assert [row.payload["linked_memory_ids"] for row in raw.entity_store.list()[0]] == [[kept]] * stays
    assert bool(files_holding(tmp_path, "Priya Raghunathan")) == stays


class CloseSpellings(DenseVectors):
    """Takes two spellings of a name for one, as a real model does."""

    def embed(self, text, memory_action=None):
        return super().embed(text.replace("Raghunathan", "Ragunatan"))


def open_wrapped(kit, ledger):
    raw = kit.open()
    raw.embedding_model = CloseSpellings()
    return raw, wrap(raw, ledger=ledger)


def links(kit, raw, user):
    rows = [row for row in kit.rows(raw).values() if "entity_type" in row and row["user_id"] == user]
    return {row["data"]: set(row["linked_memory_ids"]) for row in rows}


def erase_with_spacy(kit, ledger):
    raw, memory = open_wrapped(kit, ledger)
    assert raw.entity_store
    keep_deleted_bytes(raw)
    trip, sister, job, lunch, meeting = (
        memory.add(text, user_id=user)["results"][0]["id"] for user in SAID for text in SAID[user]
    )
    memory.update(job, "I work for Marlowe Shipping in Reykjavik.")
    hers, his = links(kit, raw, "ada"), links(kit, raw, "bob")
    assert (hers["Zanzibar"], hers["Priya Raghunathan"]) == ({trip, sister}, {trip, lunch}), hers
    assert hers["Marlowe Shipping"] == hers["Reykjavik"] == {job}, hers
    assert his["Tomas Lindqvist"] == his["Reykjavik"] == {meeting}, his
    answer = kit.search(raw, "Who is Tomas Lindqvist?", "bob")
    assert answer == SAID["bob"]
    assert any("_entities" in name for name in files_holding(kit.folder, "Raghunathan"))

    # A client that has not opened the entities, for which Mem0's own delete skips them.
    governor(memory).close()
    kit.close(raw)
    raw, memory = open_wrapped(kit, ledger)

    receipt = governor(memory).forget_memory(trip)
    assert receipt.verdict == "verified", receipt.downstream_error
    assert links(kit, raw, "ada") == {
        "Zanzibar": {sister},
        "Priya Ragunatan": {lunch},
        "Marlowe Shipping": {job},
        "Reykjavik": {job},
    }
    assert "raw_chat_turns" not in receipt.not_covered
    assert files_holding(kit.folder, "Raghunathan") == []

    for _ in range(2):
        receipt = governor(memory).correct(job, "I work for Oakhurst Freight in Reykjavik.")
        assert receipt.verdict == "verified", receipt.downstream_error
        assert {name for name, ids in links(kit, raw, "ada").items() if job in ids} == {
            "Oakhurst Freight",
            "Reykjavik",
        }
    for name in "Thistlewood", "Marlowe", "marlowe":
        assert files_holding(kit.folder, name) == [], name

    receipt = memory.forget("ada")
    assert receipt.complete, receipt.downstream_error
    assert next(copy.found_before for copy in receipt.stores[0].copies if copy.name == "entities") == 4
    assert (links(kit, raw, "ada"), links(kit, raw, "bob")) == ({}, his)
    for name in "Zanzibar", "Raghunathan", "Ragunatan", "Thistlewood", "Marlowe":
        assert files_holding(kit.folder, name) + files_holding(kit.folder, name.lower()) == [], name
    assert kit.search(raw, "Who is Tomas Lindqvist?", "bob") == answer


if __name__ == "__main__":
    packages, folder = sys.argv[1], Path(sys.argv[2])
    sys.path.append(packages)
    import spacy

    assert spacy.util.is_package("en_core_web_sm"), "Mem0 would try to download the model"
    with EmbeddedQdrant(folder / "backend") as kit:
        erase_with_spacy(kit, folder / "ledger")
    print("erased")
