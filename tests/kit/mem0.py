"""Real Mem0 with offline models, and ways to see what it keeps that do not go through Quietus."""

import asyncio
import inspect
import os
import sqlite3
import tempfile
from contextlib import closing

import mem0
import psycopg
from mem0 import Memory

from quietus.cli.offline import DIMENSIONS, WordHashes, offline_config, with_offline_models


class TripleModel:
    """The graph store's model. It reads a text of three words as a relation."""

    def generate_response(self, messages, tools):
        tool, words = tools[0]["function"]["name"], messages[-1]["content"].rpartition("Text: ")[2].split()
        if len(words) != 3 or "delete" in tool:
            return {"tool_calls": []}
        entities = [{"entity": each, "entity_type": "thing"} for each in words[::2]]
        relations = [dict(zip(("source", "relationship", "destination"), words, strict=True))]
        found = entities if tool == "extract_entities" else relations
        return {"tool_calls": [{"name": tool, "arguments": {"entities": found}}]}


def open_mem0(folder, kind=Memory, *, vectors=None, history=None, graph=None):
    """With `secure_delete` off, as on most systems: Debian's default would zero what is left behind."""
    folder.mkdir(parents=True, exist_ok=True)
    config = offline_config(folder)
    config["vector_store"] = vectors or config["vector_store"]
    config["history_db_path"] = str(history or config["history_db_path"])
    if graph:
        config["graph_store"] = {"provider": "kuzu", "config": {"db": str(graph)}}
    if mem0.__version__ < "2":  # Each client opens an embedded Qdrant there, for telemetry, and locks it.
        mem0.memory.main.mem0_dir = tempfile.mkdtemp(dir=os.environ["MEM0_DIR"])
    opened = kind.from_config(config)  # Before version 2, that of `AsyncMemory` may be a coroutine.
    memory = with_offline_models(asyncio.run(opened) if inspect.iscoroutine(opened) else opened)
    if graph:
        memory.graph.llm, memory.graph.embedding_model = TripleModel(), WordHashes()
        memory.graph.embedding_dims = DIMENSIONS
    keep_deleted_bytes(memory)
    return memory


def keep_deleted_bytes(memory):
    connections = [memory.db.connection]
    if local := _embedded(memory):
        connections += [collection.storage.storage for collection in local.collections.values()]
    for connection in connections:
        connection.execute("PRAGMA secure_delete = OFF")


def shut(memory):
    """Lets go of the files, as the end of the process would."""
    if local := _embedded(memory):
        local.close()
    memory.close() if hasattr(memory, "close") else memory.db.close()


def pgvector(url, table):
    config = {"connection_string": url, "collection_name": table, "embedding_model_dims": DIMENSIONS}
    return {"provider": "pgvector", "config": config}


def add_entity(memory, name, memory_id, user_id):
    """What Mem0 does after an add when it has spaCy."""
    assert memory.entity_store
    keep_deleted_bytes(memory)
    memory._upsert_entity(name, "PROPER", memory_id, {"user_id": user_id})
    assert memory.entity_store.list(filters={"user_id": user_id})[0]


def files_holding(folder, text):
    """Closing a file drops this process's SQLite locks on it, so nothing may be writing meanwhile."""
    paths = (path for path in folder.rglob("*") if path.is_file())
    return sorted(str(path.relative_to(folder)) for path in paths if text.encode() in path.read_bytes())


def rows_in(folder):
    """Every row of every SQLite file."""
    rows = {}
    for path in (*folder.rglob("*.db"), *folder.rglob("*.sqlite"), *folder.rglob("*.sqlite3")):
        with closing(sqlite3.connect(path)) as connection:
            rows[path] = list(connection.iterdump())
    return rows


def payloads_in(url, table):
    with psycopg.connect(url) as connection:
        tables = [t for t in (table, f"{table}_entities") if _exists(connection, t)]
        return [row[0] for t in tables for row in connection.execute(f"SELECT payload::text FROM {t}")]


def _exists(connection, table):
    return connection.execute("SELECT to_regclass(%s)", (table,)).fetchone()[0]


def _embedded(memory):
    return getattr(getattr(memory.vector_store, "client", None), "_client", None)


def replica_of(memory, folder):
    """Another client of the same vectors, with a history file of its own."""
    twin = open_mem0(folder)
    twin.vector_store, twin.config.vector_store = memory.vector_store, memory.config.vector_store
    return twin
