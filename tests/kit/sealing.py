"""A day in the life of a Mem0, told so that a sealed one and a plain one can be compared."""

import asyncio
import inspect
import uuid

from kit.files.traces import secret

WORDS = {user: [secret(f"{user} {at}") for at in range(6)] for user in ("ada", "bob")}
EVERY_WORD = [word for words in WORDS.values() for word in words]
_VARYING = ("id", "memory_id", "created_at", "updated_at")


def done(answer):
    return asyncio.run(answer) if inspect.iscoroutine(answer) else answer


def remember(memory, user, text, **options):
    """Add one memory, and return its id."""
    [row] = done(memory.add(text, user_id=user, **options))["results"]
    return row["id"]


def add_entity(raw, name, memory_id, user):
    """What Mem0 does after an add when it has spaCy. Its own method would hide an error."""
    row = {"data": name, "entity_type": "PROPER", "linked_memory_ids": [memory_id], "user_id": user}
    raw.entity_store.insert(
        vectors=[raw.embedding_model.embed(name)], ids=[str(uuid.uuid4())], payloads=[row]
    )


def populate(memory, raw, settle=lambda: None):
    """Give two people memories, an edit, a delete and an entity. Return each one's ids."""
    ids = {}
    for user, words in WORDS.items():
        ids[user] = [
            remember(memory, user, f"Keeps {word}", metadata={"topic": "pets"}) for word in words[:3]
        ]
        ids[user].append(remember(memory, user, f"Said {words[3]}", infer=False))
        settle()
        done(memory.update(ids[user][0], f"Now keeps {words[4]}"))
        done(memory.delete(ids[user][1]))
        add_entity(raw, words[5], ids[user][2], user)
        settle()
    return ids


def comparable(answer):
    """Return an answer without the ids and times, which differ from store to store."""
    if isinstance(answer, dict):
        return {name: comparable(value) for name, value in answer.items() if name not in _VARYING}
    if isinstance(answer, list):
        return list(map(comparable, answer))
    return round(answer, 3) if isinstance(answer, float) else answer


def texts(memory, user):
    return sorted(
        row["memory"] for row in done(memory.get_all(filters={"user_id": user}, top_k=5000))["results"]
    )


def found(memory, user, query, **options):
    return [
        row["memory"] for row in done(memory.search(query, filters={"user_id": user}, **options))["results"]
    ]
