"""Two people's memories on an embedded backend, for the tests of what its files keep."""

import uuid

from kit.files.traces import DenseVectors, Search, secret
from quietus.wrap import wrap

HERS, HIS = f"Keeps {secret('ada')}", f"Keeps {secret('bob')}"


def open_dense(kit):
    raw = kit.open()
    raw.embedding_model = DenseVectors()
    return raw


def add(memory, user, text):
    return memory.add(text, user_id=user, infer=False)["results"][0]["id"]


def add_entity(raw, user, name, *memories):
    row = {"data": name, "entity_type": "PROPER", "linked_memory_ids": list(memories), "user_id": user}
    raw.entity_store.insert(vectors=[DenseVectors().embed(name)], ids=[str(uuid.uuid4())], payloads=[row])


def two_people(kit, ledger):
    """Return a client, its wrapper, and the id of Ada's memory. Bob has one too."""
    memory = wrap(raw := open_dense(kit), ledger=ledger)
    hers = add(memory, "ada", HERS)
    add(memory, "bob", HIS)
    return raw, memory, hers


def texts(kit, raw):
    return sorted(row["data"] for row in kit.rows(raw).values())


def holding(kit, text):
    """Return the names of the files that hold a text's last word, or its vector."""
    return sorted(path.name for path in Search(kit, text.split()[-1:], [DenseVectors().embed(text)]).files())


def verdicts(receipt):
    """Return the copy classes that are not verified."""
    return {copy.name: copy.verdict for copy in receipt.stores[0].copies if copy.verdict != "verified"}
