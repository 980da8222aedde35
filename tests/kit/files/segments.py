"""A store in append-only files, which keep deleted rows until a scrub copies the live ones to a new file.

A client keeps the name of the file that was current when it was opened, so after a rebuild it is stale.
"""

import json
import os
import uuid
from pathlib import Path

from quietus.adapters.calls import Outcome, Status
from quietus.adapters.copies import CopyClass, ReadResult
from quietus.adapters.mem0_like import mem0_like
from quietus.adapters.scrub import ScrubPlan

REBUILD = ScrubPlan(
    "Copies the live rows to a new file.",
    "Writes wait.",
    removes=("dead_rows",),
    remains={"write_ahead_log": "Rotate the log."},
    rebuilds=True,
)


class Segments:
    def __init__(self, folder):
        self.folder, self.pauses = Path(folder), {}
        """By step: a function to call when a call reaches it."""
        self.folder.mkdir(exist_ok=True)
        if not (self.folder / "current").exists():
            (self.folder / "0.rows").touch()
            (self.folder / "current").write_text("0.rows")
        self._file = self._current()

    def add(self, text, user_id=None):
        self._reach("add")
        self._append(row := {"id": str(uuid.uuid4()), "memory": text, "user_id": user_id})
        return {"results": [row]}

    def get_all(self, user_id=None):
        return {"results": [row for row in self._live() if row["user_id"] == user_id]}

    def search(self, query, user_id=None):
        return [row["memory"] for row in self.get_all(user_id)["results"] if query in row["memory"]]

    def delete(self, memory_id):
        if any(row["id"] == memory_id for row in self._live()):
            self._append({"id": memory_id})

    def delete_all(self, user_id=None):
        self._reach("delete_all")
        for row in self.get_all(user_id)["results"]:
            self.delete(row["id"])

    def _rebuild(self):
        new = self.folder / f"{uuid.uuid4()}.rows"
        new.write_text("".join(f"{json.dumps(row)}\n" for row in self._live()))
        self._reach("copied")
        self._file.unlink()
        self._reach("dropped")
        (self.folder / "current").write_text(new.name)

    def _reopen(self):
        self._reach("reopen")
        others = [each for each in self.folder.glob("*.rows") if each != self._current()]
        if not self._current().exists():
            (self.folder / "current").write_text(others.pop().name)
        for each in others:
            each.unlink()
        self._file = self._current()

    def _current(self):
        return self.folder / (self.folder / "current").read_text()

    def _reach(self, step):
        self.pauses.get(step, lambda: None)()

    def _append(self, row):
        file = os.open(self._file, os.O_WRONLY | os.O_APPEND)
        os.write(file, f"{json.dumps(row)}\n".encode())
        os.close(file)

    def _live(self):
        """Like some real backends, it answers a failed read with an empty one."""
        lines = self._file.read_text().splitlines() if self._file.exists() else []
        rows = {row["id"]: row for row in map(json.loads, lines)}
        return [row for row in rows.values() if "memory" in row]


def holds_bytes(folder, text):
    return any(text in each.read_text() for each in Path(folder).glob("*.rows"))


def adapted(client, plan=REBUILD, *, searched=False, replica=""):
    """Return the adapter's view of a client. If `searched`, a class finds a subject's bytes in the files."""
    store = mem0_like(client, lambda: False)

    def find_bytes(query):
        return ReadResult(["file"] * holds_bytes(client.folder, json.dumps(query.subject)))

    class SegmentStore(type(store)):
        client_id = None

        def copies(self):
            residue = CopyClass("file_bytes", find_bytes, residue=True, remedy="Run `quietus scrub`")
            return [*super().copies(), *[residue] * searched]

        def memory_copies(self):
            def find(query):
                return ReadResult([each for each in query.ids("memory") if holds_bytes(client.folder, each)])

            residue = CopyClass("file_bytes", find, residue=True, remedy="Run `quietus scrub`")
            return [*super().memory_copies(), *[residue] * searched]

        def delete(self, query):
            client.delete_all(user_id=query.subject)
            return Outcome(Status.APPLIED)

        def scrub_plan(self):
            return plan

        def scrub(self):
            client._rebuild()
            if not plan.rebuilds:
                client._reopen()

        def reopen(self):
            client._reopen()

    store.__class__ = SegmentStore
    store.location, store.location_is_identity, store.lists_completely = str(client.folder), True, True
    store.not_covered, store.replica = ("backups", "dead_rows", "write_ahead_log"), replica
    return store


class Adapting:
    """What `wrap()` takes as its `adapter`."""

    def __init__(self, *arguments, **options):
        self.bind = lambda client: adapted(client, *arguments, **options)
