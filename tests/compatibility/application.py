"""An application that was written against the first release, and so must run on every later one.

    python application.py STEP      # in a folder with a quietus.toml, and QUIETUS_LEDGER set

It uses only what the manual names. Each step prints, as JSON, what a test needs to know about it.
"""

import json
import os
import sys
import uuid
from contextlib import suppress
from datetime import date
from pathlib import Path

from quietus.governance import Governor
from quietus.wrap import QuietusError, RetentionRule, governor, provenance, wrap

AT_ONCE = 1e-9
"""An age in days that every memory has."""


class Notes:
    """A store in a JSON file, so that one version of Quietus finds what another wrote."""

    def __init__(self, file="notes.json"):
        self._file = Path(file).absolute()
        self.fault = None
        """`keeps` ignores deletes, `down` fails reads and deletes, `crashes` ends the process in a delete."""

    def add(self, text, user_id):
        rows = self._load()
        # The ledger seals a UUID in a form of its own, so half of the ids are UUIDs.
        key = str(uuid.uuid4()) if len(rows) % 2 else f"m-{uuid.uuid4().hex[:8]}"
        row = {"id": key, "memory": text, "user_id": user_id}
        self._save([*rows, row])
        return {"results": [row]}

    def search(self, query, user_id):
        return [row for row in self.get_all(user_id) if query in row["memory"]]

    def get_all(self, user_id):
        if self.fault == "down":
            raise ConnectionError
        return [row for row in self._load() if row["user_id"] == user_id]

    def update(self, memory_id, text):
        self._save([{**row, "memory": text} if row["id"] == memory_id else row for row in self._load()])

    def delete(self, memory_id):
        self._save([row for row in self._load() if row["id"] != memory_id])

    def delete_all(self, user_id):
        if self.fault == "down":
            raise ConnectionError
        if self.fault == "crashes":
            os._exit(9)
        if self.fault != "keeps":
            self._save([row for row in self._load() if row["user_id"] != user_id])

    def _load(self):
        return json.loads(self._file.read_text()) if self._file.exists() else []

    def _save(self, rows):
        self._file.write_text(json.dumps(rows))


def open_notes(store=None):
    return wrap(store or Notes(), name="notes", keep_content=True, backup_retention_days=30)


def remember(notes, subject, **declared):
    """Add one memory, and return its id."""
    with provenance(**declared):
        return notes.add(f"{subject} likes tea", user_id=subject)["results"][0]["id"]


def before_the_backup():
    notes = open_notes()
    with governor(notes) as keeper:
        subjects = "erased returned held released asked asks-later late stuck unread cut-short reviewed keyed"
        ids = {subject: remember(notes, subject) for subject in [*subjects.split(), "source", "steady"]}
        ids["kept"] = remember(notes, "kept", actor="bot", source_ref="ticket/17", valid_from="2026-03-01")
        ids["tagged"] = remember(notes, "tagged", tags=["case-17"])
        ids["chatty"] = remember(notes, "chatty", tags=["chat"])
        ids["team"] = remember(notes, "team", derives_from=[ids["source"]])
        notes.update(ids["kept"], "kept likes coffee")
        keeper.baseline(["steady"])
        keeper.forget("erased", aliases=["erased-alias"], requested_by="dpo")
        with suppress(QuietusError):
            remember(notes, "erased")
        keeper.forget("returned")
        holds = {"released": keeper.holds.add("released", reason="case 16").id}
        holds["tag"] = keeper.holds.add(tag="case-17", reason="case 17").id
        keeper.export("kept")
        keeper.requests.submit("R-1", "asked", received=date(2026, 1, 31))
        list(keeper.requests.run())
    return {"ids": ids, "holds": holds}


def after_the_backup():
    """A restore gets all of this from the journal."""
    notes = open_notes(store := Notes())
    with governor(notes) as keeper:
        keeper.readmit("returned")
        keeper.holds.release(next(hold.id for hold in keeper.holds.list() if hold.reason == "case 16"))
        hold = keeper.holds.add("held", reason="case 18")
        with suppress(QuietusError):
            keeper.forget("held")
        keeper.forget("late")
        store.fault = "keeps"
        keeper.forget("stuck", timeout=1)
        store.fault = "down"
        keeper.forget("unread", timeout=1)
    return {"hold": hold.id}


def crash_in_an_erasure():
    notes = open_notes(store := Notes())
    store.fault = "crashes"
    notes.forget("cut-short")


def receipts_of_every_kind():
    notes = open_notes(store := Notes())
    with governor(notes) as keeper:
        subjects = "erasure store_delete memory request derived derived-left still_present unknown elsewhere"
        ids = {subject: remember(notes, subject) for subject in subjects.split()}
        remember(notes, "retention", tags=["old"])
        remember(notes, "their-team", derives_from=[ids["derived"]])
        remember(notes, "other-team", derives_from=[ids["derived-left"]])
        notes.delete_all(user_id="store_delete")
        keeper.requests.submit("R-kinds", "request", regulation="CCPA")
        made = {
            "erasure": keeper.forget("erasure", aliases=["erasure-alias"], requested_by="dpo"),
            "recheck": keeper.recheck("erasure"),
            "no-data": keeper.forget("no-data"),
            "memory": keeper.forget_memory(ids["memory"]),
            "retention": keeper.apply_retention([RetentionRule(AT_ONCE, tag="old")]).receipts[0],
            "request": next(iter(keeper.requests.run(["R-kinds"]))).receipt,
            "derived": keeper.forget("derived", derived=True),
            "derived-left": keeper.forget("derived-left"),
        }
        store.add("came back", user_id="erasure")
        made["came-back"] = keeper.recheck("erasure", timeout=1)
        store.fault = "keeps"
        made["still-present"] = keeper.forget("still_present", timeout=1)
        store.fault = "down"
        made["unknown"] = keeper.forget("unknown", timeout=1)
    with Governor(stores={"other": Notes("other.json")}) as other:
        made["store-not-read"] = other.forget("elsewhere", timeout=1)
        [made["store-delete"]] = other.receipts("store_delete")
    return {name: receipt.to_dict() for name, receipt in made.items()}


def open_mem0():
    from quietus.cli.offline import offline_memory

    return wrap(offline_memory(Path("mem0")))


def write_to_mem0():
    memory = open_mem0()
    with governor(memory):
        for subject in ("ada", "bob"):
            [added] = memory.add(f"{subject} lives in Berlin.", user_id=subject)["results"]
            memory.update(added["id"], f"{subject} lives in Paris.")
        memory.delete(added["id"])  # Only the ledger can now lead to this memory's history.


def forget_in_mem0():
    with governor(open_mem0()) as keeper:
        return [keeper.forget(subject).to_dict() for subject in ("ada", "bob")]


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]]()))
