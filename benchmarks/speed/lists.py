"""Many people at once, over real Mem0: a list of requests, and a round of the watch."""

import sqlite3
import time
from contextlib import closing

from quietus.governance.jobs.rechecks import due, second_look, second_looks

from .mem0 import Store, _pgvector
from .rows import Row, Target
from .run import require

_TIMEOUT = 600
_ONE_BY_ONE = 20


def together(run):
    """A list of 1,000 requests and a round of the watch over Mem0 on pgvector, against one by one."""
    with _pgvector() as url:
        yield from _together(run, url, run.sizes.listed, run.sizes.small)


def together_qdrant(run):
    """The same on embedded Qdrant, with a tenth of the requests."""
    yield from _together(run, None, max(2, run.sizes.listed // 10), run.sizes.small)


def _together(run, url, listed, memories):
    people = [f"erased-{number}@example.com" for number in range(listed)]
    few = [f"alone-{number}@example.com" for number in range(min(_ONE_BY_ONE, len(people)))]
    with closing(Store(run, url)) as store:
        store.fill(memories, ["first@example.com"])
        for who in (*few, *people):
            store.memory.add(f"{who} likes tea", user_id=who)
            store.governor.requests.submit(f"R-{who}", who)
        store.forget("first@example.com")  # That one indexes and attributes the file, once.
        governor, desk = store.governor, store.governor.requests

        def cost(receipts, count):
            """Return the processor time for each person, and the most rewrites of any file."""
            store.memory.add("a change to every file", user_id="bystander")
            versions, began = _versions(store), time.process_time()
            require(sum(each.complete for each in receipts) == count, "somebody was not verified")
            rewrites = max(now - then for now, then in zip(_versions(store), versions, strict=True))
            return (time.process_time() - began) * 1000 / count, rewrites

        one_by_one = (each.receipt for each in desk.run([f"R-{who}" for who in few], timeout=_TIMEOUT))
        theirs = cost(one_by_one, len(few))
        with run.profiled(True):
            ours = cost((each.receipt for each in desk.run_together(timeout=_TIMEOUT)), len(people))
        yield from _rows("list", ours, theirs, len(people), len(few))
        store.require_gone(people)

        looks = (second_look(governor, who, erase=False, timeout=_TIMEOUT) for who in few)
        theirs, watched = cost((each.receipts[0] for each in looks), len(few)), due(governor)
        looks = second_looks(governor, watched, erase=False, timeout=_TIMEOUT)
        ours = cost((each.receipts[0] for each in looks), len(watched))
        yield from _rows("watch", ours, theirs, len(watched), len(few))


def _rows(name, ours, theirs, people, alone):
    work = {"people": people, "one_by_one": alone, "rewrites_one_by_one": theirs[1]}
    yield Row(f"{name}: processor time a person", "ms", ours[0], "itself, one by one", theirs[0], work=work)
    yield Row(
        f"{name}: rewrites of a file", "rewrites", ours[1], target=Target("<=", 1, on_ratio=False), work=work
    )


def _versions(store):
    """Each rewrite of a file adds one to its schema's version."""
    versions = []
    for path in (store.history, *sorted(store.folder.glob("qdrant/collection/*/storage.sqlite"))):
        with closing(sqlite3.connect(path)) as connection:
            versions += connection.execute("PRAGMA schema_version").fetchone()
    return versions
