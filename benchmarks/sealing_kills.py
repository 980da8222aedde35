"""Kill a process that is sealing, unsealing or making keys on real Mem0, and read every memory each time.

The parent opens no store. Each step runs in a forked child, and they share only files.
"""

import gc
import hashlib
import importlib
import itertools
import json
import logging
import mmap
import os
import random
import secrets
import signal
import sys
import threading
import time
import traceback
from collections import Counter, defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np
from rig import tally
from rig.postgres import own_postgres
from rig.real_mem0 import open_mem0, workspace

from quietus.governance.recovery.restore import restore
from quietus.ledger.admin.backup import back_up
from quietus.wrap import governor, wrap

BACKENDS = ("pgvector", "qdrant", "faiss", "chroma", "milvus")
KILLS_PER_STORE = 10
PEOPLE = 60
"""More than one batch of a conversion holds."""
SEALING, KEYS, UNSEALING = TASKS = ("sealing", "key creation", "unsealing")
FIRST_ADDS_SECONDS, PATIENCE = 0.05, 120
SOONER, LATER = 0.8, 1.03
"""How the span of the next kill changes, after one that came too late and after one that did not."""
BEGUN, ENDED, WRITING = range(3)


class RandomVectors:
    """A text's vector is like no other's, so a search gives a score of 1 only if all of it is kept."""

    dimensions = 64

    def embed(self, text, memory_action=None):
        vector = np.random.default_rng(list(hashlib.sha256(text.encode()).digest())).random(self.dimensions)
        return (vector / np.linalg.norm(vector)).tolist()

    def embed_batch(self, texts, memory_action=None):
        return [self.embed(text) for text in texts]


@dataclass
class Promise:
    user: str = ""
    versions: list = field(default_factory=list)
    """The texts whose writes were acknowledged."""
    may_be: set = field(default_factory=set)
    """The last of those, and the text of each update that has been cut short since."""


class Store:
    """One collection with its ledger and journal, and the notes that the children keep of it."""

    def __init__(self, parent, backend, url):
        self.folder, self.backend, self.url = parent / f"mem0_{secrets.token_hex(4)}", backend, url
        self.folder.mkdir()
        self.ledger = self.folder / "ledger"
        self.takes_writes = backend != "faiss"  # Mem0's own save of FAISS does not survive a kill.
        os.environ["QUIETUS_JOURNAL"] = str(self.folder / "journal")

    def plain(self):
        raw = open_mem0(self.folder, self.backend, RandomVectors(), url=self.url)
        if self.backend == "milvus":  # Mem0 does not load a collection that Milvus Lite has reopened.
            raw.vector_store.client.load_collection(self.folder.name)
        return raw

    def sealed(self):
        return wrap(self.plain(), ledger=self.ledger, seal=True)

    def note(self, kind, *values):
        with (self.folder / "notes").open("ab", buffering=0) as file:
            file.write(json.dumps([kind, *values]).encode() + b"\n")

    def notes(self, *kinds):
        lines = (self.folder / "notes").read_text().splitlines()
        return [note for note in map(json.loads, lines) if note[0] in kinds]

    def promises(self):
        promises = defaultdict(Promise)
        for kind, key, user, text in self.notes("trying", "written"):
            promise = promises[key]
            if kind == "written":
                promise.user, promise.may_be = user, set()
                promise.versions.append(text)
            promise.may_be.add(text)
        return promises

    def add(self, memory, user, *, infer=False):
        [row] = memory.add(text := new_text(), user_id=user, infer=infer)["results"]
        self.note("written", row["id"], user, text)

    def update(self, memory, key, user):
        self.note("trying", key, user, text := new_text())
        memory.update(key, text)
        self.note("written", key, user, text)

    def fork(self, work):
        if pid := os.fork():
            return pid
        threading.excepthook = lambda failure: self._fail(failure.exc_value)
        try:
            work()
        except BaseException as error:
            self._fail(error)
        os._exit(0)

    def run(self, work):
        """Return whether the work ended well."""
        return os.waitpid(self.fork(work), 0)[1] == 0

    def _fail(self, error):
        traceback.print_exception(error)
        self.note("violation", f"the child failed by itself: {error!r}")
        os._exit(1)


def new_text():
    return f"Keeps {secrets.token_hex(8)}"


def audit(store, memory, when):
    promises = store.promises()
    for key, promise in promises.items():
        if fault := fault_of(memory, key, promise):
            store.note("violation", f"{fault}: {key}, {when}")
    store.note("count", "memories read back", len(promises))


def fault_of(memory, key, promise):
    if not (row := memory.get(key)) or row["memory"] not in promise.may_be:
        return "lost text"
    found = memory.search(row["memory"], filters={"user_id": promise.user}, explain=True)["results"]
    # The score by meaning alone, since a match by keyword would hide a spoilt vector.
    if not found or found[0]["id"] != key or found[0]["score_details"]["semantic_score"] < 0.999:
        return "lost vector"
    if not {each["new_memory"] for each in memory.history(key)}.issuperset(promise.versions):
        return "lost history"
    return None


def convert(store, memory, task):
    keeper = governor(memory)
    [report] = keeper.seal(sole_writer=True) if task == SEALING else keeper.unseal()
    if report.problem or report.remaining or report.history_left or report.unreadable:
        store.note("violation", f"{task} did not finish: {report}")


def fill(store):
    """Write in the clear, and back the ledger up while it has nobody's key."""
    raw = store.plain()
    for number in range(PEOPLE):
        store.add(raw, f"old-{number}", infer=number % 2 == 0)
    back_up(governor(wrap(raw, ledger=store.ledger, seal=True)).ledger, store.folder / "backup")


def damage(store):
    raw, (first, second, third, *_) = store.plain(), store.promises()
    raw.vector_store.delete(first)
    raw.vector_store.update(second, RandomVectors().embed("other"), raw.vector_store.get(second).payload)
    with raw.db.connection as connection:
        connection.execute("DELETE FROM history WHERE memory_id = ?", [third])


def rehearse(store):
    """Time each conversion, so that kills can be spread over the whole of it."""
    memory = store.sealed()
    for task in (SEALING, UNSEALING):
        began = time.monotonic()
        convert(store, memory, task)
        store.note("took", task, time.monotonic() - began)


def take_over(store, last_task):
    """Audit what the last kill left, and finish the conversion that it cut short."""
    memory = store.sealed()
    if last_task:
        audit(store, memory, f"after a kill in {last_task}")
    if last_task in (SEALING, UNSEALING):
        keeper = governor(memory)
        if all(each(dry_run=True)[0].remaining for each in (keeper.seal, keeper.unseal)):
            store.note("count", "kills that left rows in both forms", 1)
        convert(store, memory, last_task)
    return memory


def live(store, task, last_task, rng, board):
    memory = take_over(store, last_task)
    known = [(key, promise.user) for key, promise in store.promises().items()]

    def application():
        while True:
            key, user = rng.choice(known)
            board[WRITING] = 1
            if rng.random() < 0.6:
                store.update(memory, key, user)
            else:
                store.add(memory, user, infer=rng.random() < 0.5)
            board[WRITING] = 0
            time.sleep(rng.uniform(0, 0.04))

    if store.takes_writes:
        threading.Thread(target=application, daemon=True).start()
    board[BEGUN] = 1
    while task == KEYS:
        store.add(memory, f"new-{secrets.token_hex(4)}")
    convert(store, memory, task)
    board[ENDED] = 1
    time.sleep(PATIENCE)


def kill_one(store, task, last_task, seconds, rng, counts):
    """Return whether it was the kill that ended the child."""
    board, seed = mmap.mmap(-1, 3), rng.random()
    pid = store.fork(lambda: live(store, task, last_task, random.Random(seed), board))
    try:
        deadline, has_ended = time.monotonic() + PATIENCE, os.WEXITED | os.WNOHANG | os.WNOWAIT
        while not (board[BEGUN] or os.waitid(os.P_PID, pid, has_ended)) and time.monotonic() < deadline:
            time.sleep(0.002)
        time.sleep(rng.uniform(0, seconds[task]))
    finally:
        os.kill(pid, signal.SIGKILL)
    if os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) != -signal.SIGKILL or not board[BEGUN]:
        return False
    if task != KEYS:
        seconds[task] *= SOONER if board[ENDED] else LATER
    if board[ENDED]:
        counts["further kills, just after a conversion"] += 1
    else:
        counts.update(["kills", f"killed in {task}"])
        counts["killed in another thread's write too"] += board[WRITING]
    return True


def finish(store, last_task):
    """Lose the ledger of a sealed store, restore it, and leave by the way out."""

    def restored():
        restore(store.folder / "backup", store.ledger, keys=store.folder / "lost")
        audit(store, memory := store.sealed(), "after the restore")
        convert(store, memory, UNSEALING)

    if store.run(lambda: convert(store, take_over(store, last_task), SEALING)):
        store.ledger.rename(store.folder / "lost")
        return store.run(restored) and store.run(lambda: audit(store, store.plain(), "in plain Mem0"))
    return False


def campaign(store, kills, seconds, rng, bypass, counts):
    """Return whether every step ran."""
    if not store.run(lambda: fill(store)) or (bypass and not store.run(lambda: damage(store))):
        return False
    tasks, last_task = [task for task in TASKS if task != KEYS or store.takes_writes], None
    turns, enough = itertools.cycle(tasks), counts["kills"] + kills
    while counts["kills"] < enough:
        if not kill_one(store, task := next(turns), last_task, seconds, rng, counts):
            return False
        last_task = task
    return finish(store, last_task)


def preload(backend):
    """Import once what each child would."""
    import openai

    openai.OpenAI(api_key="none", base_url="http://127.0.0.1:9").close()
    for name in (
        f"mem0.vector_stores.{backend}",
        "quietus.adapters.mem0.sealing.store",
        "numpy.random",
        "numpy.fft",
    ):
        importlib.import_module(name)
    gc.freeze()


def durations(store):
    if not (store.run(lambda: fill(store)) and store.run(lambda: rehearse(store))) or store.notes(
        "violation"
    ):
        sys.exit(f"No result: {store.backend} does not convert even without a kill")
    return {KEYS: FIRST_ADDS_SECONDS} | {task: seconds for _, task, seconds in store.notes("took")}


def main():
    parser = tally.arguments(__doc__, runs=120)
    parser.add_argument("--backend", choices=BACKENDS, default="pgvector")
    parser.add_argument("--bypass", action="store_true", help="spoil rows past Quietus, to show violations")
    options = parser.parse_args()
    backend, rng, counts, violations = options.backend, random.Random(options.seed), Counter(), []
    logging.disable(logging.WARNING)
    with ExitStack() as stack:
        folder = stack.enter_context(workspace())
        url = stack.enter_context(own_postgres("sealing")) if backend == "pgvector" else None
        preload(backend)
        seconds = durations(Store(folder, backend, url))
        for first in range(0, options.runs, KILLS_PER_STORE):
            store, kills = Store(folder, backend, url), min(KILLS_PER_STORE, options.runs - first)
            if campaign(store, kills, seconds, rng, options.bypass, counts):
                counts["ledgers restored, and their stores unsealed"] += 1
            else:
                violations.append("a step failed or hung")
            violations += [text for _, text in store.notes("violation")]
            counts["acknowledged writes"] += len(store.notes("written"))
            for _, name, count in store.notes("count"):
                counts[name] += count
    return tally.report(dict(sorted(counts.items())), violations, options.json)


if __name__ == "__main__":
    sys.exit(main())
