"""Real Mem0, on pgvector and on embedded Qdrant. Only its two models are stand-ins.

A filled store has 10 memories and 10 chat turns for each user, written in bulk. The subjects to be erased
are added through the wrapper, spread through the files, and the ledger knows every memory.
"""

import base64
import json
import logging
import os
import pickle
import secrets
import sqlite3
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from statistics import mean, median

import psycopg

from quietus.cli.offline import EchoModel, WordHashes, offline_config
from quietus.governance.subjects import subject_ref
from quietus.ledger.vault.vault import StoredObject
from quietus.wrap import governor, wrap

from .postgres import _own_server
from .rows import Row, Target
from .run import median_ms, require
from .sizes import ADDS_PER_SUBJECT

DIMENSIONS = 4
PGVECTOR, QDRANT = "pgvector", "Qdrant"
_WHEN = "2025-01-01T00:00:00.000000+00:00"
_TIMEOUT = 600


class TinyVectors(WordHashes):
    def embed(self, text, memory_action=None):
        vector = super().embed(text)
        return [sum(vector[at::DIMENSIONS]) for at in range(DIMENSIONS)]


class Store:
    """A wrapped Mem0 with a folder, a ledger and a collection of its own."""

    def __init__(self, run, url, *, journal="DELETE"):
        self.folder, self.url, self.name = run.new_folder(), url, f"mem0_{secrets.token_hex(4)}"
        self.history = self.folder / "history.db"
        with closing(sqlite3.connect(self.history)) as connection:
            connection.execute(f"PRAGMA journal_mode = {journal}")
        self._open()

    def _open(self):
        self.raw = _open_mem0(self.folder, self.url, self.name)
        self.memory = wrap(self.raw, ledger=self.folder / "ledger")
        self.governor = governor(self.memory)

    def close(self):
        self.governor.close()
        _close_mem0(self.raw)

    def fill(self, memories, subjects):
        share = max(0, memories // len(subjects) - ADDS_PER_SUBJECT)
        self.raw.db.connection.execute("PRAGMA cache_size = -1000000")
        for who in subjects:
            lines = [{"role": "user", "content": _text(who)} for _ in range(ADDS_PER_SUBJECT)]
            self.memory.add(lines, user_id=who)
            self.add_in_bulk(share)
        self.close()  # Embedded Qdrant reads its file only when it opens.
        self._open()

    def add_in_bulk(self, count, padding=""):
        users = [f"other-{secrets.token_hex(5)}" for _ in range(0, count, ADDS_PER_SUBJECT)]
        owners = [users[number // ADDS_PER_SUBJECT] for number in range(count)]
        rows = [(str(uuid.uuid4()), who, _text(who)) for who in owners]
        with self.raw.db.connection as connection:
            connection.executemany(
                "INSERT INTO history VALUES (?, ?, NULL, ?, 'ADD', ?, ?, 0, NULL, NULL)",
                ((str(uuid.uuid4()), key, text + padding, _WHEN, _WHEN) for key, _, text in rows),
            )
            connection.executemany(
                "INSERT INTO messages VALUES (?, ?, 'user', ?, NULL, ?)",
                ((str(uuid.uuid4()), f"user_id={who}", text, _WHEN) for _, who, text in rows),
            )
        points = [(key, {"user_id": who, "data": text, "created_at": _WHEN}) for key, who, text in rows]
        (self._copy_to_pgvector if self.url else self._write_to_qdrant)(points)
        (governed,), ledger = self.governor.store_set, self.governor.ledger
        objects = [StoredObject("memory", key, governed.instance) for key, _, _ in rows]
        ledger.commit(lambda each: governed.index(each, {subject_ref(ledger, "others"): objects}))

    def _copy_to_pgvector(self, points):
        with psycopg.connect(self.url) as db, db.cursor().copy(f"COPY {self.name} FROM STDIN") as copy:
            for key, payload in points:
                copy.write_row((key, str([1] * DIMENSIONS), json.dumps(payload)))

    def _write_to_qdrant(self, points):
        from qdrant_client.models import PointStruct

        rows = (
            (
                base64.b64encode(pickle.dumps(key)).decode(),
                pickle.dumps(PointStruct(id=key, vector={"": [1.0] * DIMENSIONS}, payload=payload)),
            )
            for key, payload in points
        )
        path = self.folder / "qdrant" / "collection" / self.name / "storage.sqlite"
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.executemany("INSERT INTO points VALUES (?, ?)", rows)

    def forget(self, who):
        receipt = self.memory.forget(who, timeout=_TIMEOUT)
        require(receipt.complete and receipt.data_found, f"the erasure was {receipt.verdict}")

    def recheck(self, who):
        receipt = self.governor.recheck(who, timeout=_TIMEOUT)
        require(receipt.complete, f"the recheck was {receipt.verdict}")

    def delete_all(self, who):
        self.memory.delete_all(user_id=who)

    def require_gone(self, subjects):
        data = self.history.read_bytes()
        require(not any(f"{who} ".encode() in data for who in subjects), "erased text is in the history file")

    def schema_version(self):
        """Each rewrite adds one to it."""
        return self.raw.db.connection.execute("PRAGMA schema_version").fetchall()[0][0]


def erasure(run):
    """Forget, recheck and `delete_all` over Mem0 on pgvector, at 100,000 memories against 1,000."""
    with _pgvector() as url:
        yield from _erasures(run, url, run.sizes.medium, run.sizes.forgets, Target("<=", 5))


def erasure_1m(run):
    """The same, at 1,000,000 memories."""
    with _pgvector() as url:
        yield from _erasures(run, url, run.sizes.large, min(5, run.sizes.forgets), None)


def erasure_qdrant(run):
    """The same, at 100,000 memories on embedded Qdrant."""
    yield from _erasures(run, None, run.sizes.medium, min(3, run.sizes.forgets), None)


def _erasures(run, url, memories, count, target):
    """Means, not medians, so that the erasures which need a rewrite count."""
    sizes = (run.sizes.small // 10, memories)
    forgotten, deleted = ([f"{kind}-{n}@example.com" for n in range(count)] for kind in ("erased", "deleted"))
    steps = {"first forget": ("forget", ["first@example.com"]), "forget": ("forget", forgotten)}
    steps |= {"recheck": ("recheck", forgotten), "delete_all": ("delete_all", deleted)}
    with ExitStack() as stack:
        small, large = stores = [stack.enter_context(closing(Store(run, url))) for _ in sizes]
        for store, size in zip(stores, sizes, strict=True):
            store.fill(size, ["first@example.com", *sum(zip(forgotten, deleted, strict=True), ())])
        for name, (method, subjects) in steps.items():
            times, version = {small: [], large: []}, large.schema_version()
            for who, store in ((who, store) for who in subjects for store in stores):
                processor, wall = time.process_time(), time.perf_counter()
                with run.profiled(store is large and name != "first forget"):
                    getattr(store, method)(who)
                times[store].append((time.process_time() - processor, time.perf_counter() - wall))
            work = {
                "memories": memories,
                "calls": len(subjects),
                "history_bytes": large.history.stat().st_size,
            }
            if name != "first forget":  # That one indexes and attributes the file, once.
                work["rewrites"] = large.schema_version() - version
            for at, clock in enumerate(("processor time", "wall time")):
                few, many = (mean(each[at] for each in times[store]) * 1000 for store in stores)
                bound = target if "rewrites" in work and not at else None
                yield Row(f"{name}, {clock}", "ms", many, f"itself, {sizes[0]:,}", few, bound, work)
        large.require_gone(forgotten)
        left = large.raw.get_all(filters={"user_id": deleted[-1]})["results"]
        require(not left, "`delete_all` left memories")


def calls(run):
    """A wrapped add and search against the bare ones, over Mem0 on pgvector and on embedded Qdrant."""
    with _pgvector() as server:
        for backend, url in ((PGVECTOR, server), (QDRANT, None)):
            bare = _open_mem0(run.new_folder(), url, "bare")
            with closing(Store(run, url)) as store:
                yield from _calls(run, backend, [store.memory, bare])
            _close_mem0(bare)


def _calls(run, backend, sides):
    users = [f"user-{number}" for number in range(run.sizes.adds_when_filled // 2)]
    work = {
        "add": lambda side, who: side.add(_text(who), user_id=who)["results"],
        "search": lambda side, who: side.search(_text(who), filters={"user_id": who})["results"],
    }
    for name, call in work.items():

        def turn(side, call=call, name=name):
            with run.profiled(side == 0):
                return median_ms(lambda who: require(call(sides[side], who), f"an empty {name}"), users)

        wrapped, bare = run.medians(range(len(sides)), turn)
        yield Row(f"{name}, {backend}", "ms", wrapped, "bare Mem0", bare, work={"users": len(users)})


def others(run):
    """Another user's adds and searches while an erasure rewrites a 500 MB history, or waits for a reader."""
    with _pgvector() as server:
        for backend, url in ((PGVECTOR, server), (QDRANT, None)):
            with closing(Store(run, url)) as store:
                store.fill(0, ["erased", "next"])
                store.add_in_bulk(rows := run.sizes.small // 2, "." * (run.sizes.large * 500 // rows))
                yield from _meanwhile(store, f"{backend}, rewrite", lambda s=store: s.forget("erased"))
                yield from _meanwhile(store, f"{backend}, next erasure", lambda s=store: s.forget("next"))
        with closing(Store(run, server, journal="WAL")) as store:
            store.fill(0, ["erased"])
            with closing(sqlite3.connect(store.history, check_same_thread=False)) as reader:
                reader.execute("BEGIN")
                reader.execute("SELECT count(*) FROM history").fetchall()
                threading.Timer(run.sizes.seconds * 5, reader.rollback).start()
                yield from _meanwhile(store, "WAL with a reader", lambda: store.forget("erased"))


def _meanwhile(store, case, erase):
    work = {
        "add": lambda: store.memory.add(_text("bystander"), user_id="bystander"),
        "search": lambda: store.memory.search("street", filters={"user_id": "bystander"}),
    }
    usual = {name: median(_attempt(call)[0] for _ in range(5)) for name, call in work.items()}
    done = threading.Event()

    def repeat(call):
        attempts = [_attempt(call)]
        while not done.wait(0.05):
            attempts.append(_attempt(call))
        return attempts

    with ThreadPoolExecutor(len(work)) as pool:
        futures = {name: pool.submit(repeat, call) for name, call in work.items()}
        try:
            erase()
        finally:
            done.set()
    attempts = {name: future.result() for name, future in futures.items()}
    counted = {"history_bytes": store.history.stat().st_size} | {e: len(attempts[e]) for e in attempts}
    failures = sum(failed for each in attempts.values() for _, failed in each)
    yield Row(f"{case}: failed", "failures", failures, target=Target("<=", 0, on_ratio=False), work=counted)
    for name, each in attempts.items():
        yield Row(f"{case}: longest {name}", "ms", max(each)[0], "itself, alone", usual[name], work=counted)


def _attempt(call):
    """Return how many milliseconds a call took, and whether it failed.

    Mem0 logs some failures of its history and goes on, so those count too.
    """
    began, errors = time.perf_counter(), _Errors()
    logging.getLogger("mem0").addHandler(errors)
    try:
        call()
    except Exception:
        errors.seen = True
    finally:
        logging.getLogger("mem0").removeHandler(errors)
    return (time.perf_counter() - began) * 1000, errors.seen


class _Errors(logging.Handler):
    seen = False

    def emit(self, record):
        self.seen |= record.levelno >= logging.ERROR


def _text(who):
    return f"{who} lives at {secrets.token_hex(6)} street and asked about order {secrets.token_hex(4)}"


@contextmanager
def _pgvector():
    with _own_server() as url:
        with psycopg.connect(url) as connection:
            connection.execute("CREATE EXTENSION IF NOT EXISTS vector")
        yield url


def _open_mem0(folder, url, name):
    os.environ.update(MEM0_TELEMETRY="false", MEM0_DIR=str(folder.parent))  # Mem0 reads these on import.
    from mem0 import Memory

    logging.getLogger("mem0").setLevel(logging.ERROR)
    config = offline_config(folder)
    if url:
        config["vector_store"] = {"provider": "pgvector", "config": {"connection_string": url, "hnsw": False}}
    config["vector_store"]["config"] |= {"collection_name": name, "embedding_model_dims": DIMENSIONS}
    memory = Memory.from_config(config)
    memory.llm, memory.embedding_model = EchoModel(), TinyVectors()
    return memory


def _close_mem0(memory):
    for store in filter(None, (memory.vector_store, memory._entity_store)):
        (getattr(store, "connection_pool", None) or store.client).close()
    memory.close()
