"""A store that keeps its own record of each call that reached it, and an audit of a ledger against it.

In a file, it outlives the processes that use it. The audit reads its tables, never its API.
"""

import os
import secrets
import sqlite3
import threading
import traceback
from collections import Counter

from quietus.governance.subjects import ANYBODY, subject_ref
from quietus.wrap import Adapter, Copy, governor, wrap

_TABLES = """
PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS memories (id PRIMARY KEY, subject, text);
CREATE TABLE IF NOT EXISTS history (id, subject, text);
CREATE TABLE IF NOT EXISTS arrivals (subject, op);
"""


class Witness:
    """Like Mem0, it keeps a history that its own delete leaves behind."""

    def __init__(self, path=":memory:"):
        self._path, self._lock, self._connection = path, threading.Lock(), None

    def add(self, text, user_id):
        key = f"{user_id}/{secrets.token_hex(6)}"
        self._arrive(user_id, "add")
        self._change(lambda: self._keep(key, text))
        return {"id": key}

    def update(self, memory_id, text):
        self._arrive(_owner(memory_id), "update")
        self._change(lambda: self._keep(memory_id, text))

    def delete(self, memory_id):
        self._arrive(_owner(memory_id), "delete")
        self._remove("memories", "id", memory_id)

    def delete_all(self, user_id):
        self._arrive(user_id, "delete_all")
        self._remove("memories", "subject", user_id)

    def search(self, query, user_id):
        return [row for row in self._list("memories", user_id) if query in row["text"]]

    def _arrive(self, subject, op):
        self._sql("INSERT INTO arrivals VALUES (?, ?)", subject, op)

    def _change(self, land):
        land()

    def _keep(self, key, text):
        for table in ("memories", "history"):
            self._sql(f"INSERT OR REPLACE INTO {table} VALUES (?, ?, ?)", key, _owner(key), text)

    def _remove(self, table, column, value):
        self._sql(f"DELETE FROM {table} WHERE {column} = ?", value)

    def _list(self, table, subject):
        rows = self._sql(f"SELECT id, text FROM {table} WHERE subject = ?", subject)
        return [{"id": key, "text": text} for key, text in rows]

    def _sql(self, statement, *values):
        with self._lock:
            if not self._connection:
                self._connection = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
                self._connection.executescript(_TABLES)
            return self._connection.execute(statement, values).fetchall()

    def close(self):
        with self._lock:
            if self._connection:
                self._connection.close()
                self._connection = None


ADAPTER = Adapter(
    "witness",
    calls={
        "add": "write",
        "update": "update",
        "delete": "delete",
        "delete_all": "delete_subject",
        "search": "read",
    },
    delete=lambda store, subject: store.delete_all(subject),
    copies=[
        Copy("memories", lambda store, subject: store._list("memories", subject)),
        Copy(
            "history",
            lambda store, subject: store._list("history", subject),
            lambda store, subject: store._remove("history", "subject", subject),
        ),
    ],
)


def governed(store, ledger, settle_after=None, *, name=None, adapter=ADAPTER):
    """With `settle_after`, Quietus treats it as a remote store, where a write may land after its call."""
    memory = wrap(store, ledger=ledger, name=name, adapter=adapter)
    governor(memory).store_set.choose().store.settle_after = settle_after
    return memory


def fork(store, work):
    """Runs `work` in a child, and returns its pid. SQLite's connections must not cross a fork."""
    store.close()
    if pid := os.fork():
        return pid
    try:
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def rows_of(store, subject):
    """What is really there, whatever the store would say."""
    query = "SELECT 'memories', * FROM memories WHERE subject = ?1 UNION SELECT 'history', * FROM history"
    return set(store._sql(f"{query} WHERE subject = ?1", subject))


def arrivals(store):
    return store._sql("SELECT count(*) FROM arrivals")[0][0]


def trail(ledger, subject):
    ledger.flush()
    ref = subject_ref(ledger, subject)
    with ledger.read() as view:
        return view.trail([ref])


def standing(ledger, subject, store=None):
    """The verdict on a fenced subject, "begun" if it has none yet, or None if it is not fenced.

    With a store's name, a receipt that does not report on that store gives no verdict.
    """
    state = None
    for entry in trail(ledger, subject):
        if entry.type in ("fence", "readmission"):
            state = "begun" if entry.type == "fence" else None
        elif entry.type == "receipt" and entry["of"] == "erasure":
            state = (
                entry["verdict"] if store in (None, *(each["name"] for each in entry["stores"])) else "begun"
            )
    return state


def audit(ledger, store, subjects, name=None):
    """The violations among these subjects, and in the log as a whole."""
    found = [f"false alarm: {fault.kind}: {fault.detail}" for fault in ledger.verify().faults]
    with ledger.read() as view:  # A change to a memory whose add never answered names no subject.
        ownerless = _recorded(view.trail([ANYBODY]))
    for subject in subjects:
        entries = trail(ledger, subject)
        arrived = Counter(op for (op,) in store._sql("SELECT op FROM arrivals WHERE subject = ?", subject))
        if any(each.type == "fence" for each in entries):  # The entry for an erasure's deletes.
            del arrived["delete_all"]
        unnamed = arrived - _recorded(entries)
        if missing := unnamed - ownerless:
            found.append(f"unrecorded write: {subject}: {dict(missing)}")
        ownerless -= unnamed
        if standing(ledger, subject, name) == "verified" and rows_of(store, subject):
            found.append(f"false verified: {subject}")
    return found


def _recorded(entries):
    rejected = {each["settles"] for each in entries if each.get("status") == "rejected"}
    return Counter(each["op"] for each in entries if each.type == "write" and each.index not in rejected)


def _owner(memory_id):
    return memory_id.partition("/")[0]
