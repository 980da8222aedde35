"""What sealing costs and what it hides: sealed against unsealed, both wrapped, on real pgvector. Linux only.

A missed target for time or recall is a result. The exit status is 1 if the answers differ under an exact
index, or a search uses the ledger.
"""

import cProfile
import json
import logging
import os
import pstats
import random
import sqlite3
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

import numpy as np
import psycopg
from rig import matching, sentences, tally
from rig.postgres import own_postgres
from rig.real_mem0 import open_mem0, workspace

from quietus.wrap import governor, wrap


class Sizes(NamedTuple):
    people: int
    each: int
    targets: int
    """Further people, whose vectors are matched."""
    pairs: int
    """Of timed calls."""


FULL, QUICK = Sizes(60, 80, 4, 100), Sizes(4, 20, 1, 2)
KNOWN_PAIRS, UNKNOWN = (0, 10, 100), 100
TARGET_ROWS = max(KNOWN_PAIRS) + UNKNOWN
HNSW = {
    "defaults": {"ef_search": 40, "iterative_scan": "off"},
    "ef_search 200": {"ef_search": 200, "iterative_scan": "off"},
    "iterative": {"ef_search": 40, "iterative_scan": "strict_order"},
}


class Side:
    def __init__(self, folder, url, embedder, *, seal):
        self.name, self.url, self._embedder, self._seal = (
            "sealed" if seal else "unsealed",
            url,
            embedder,
            seal,
        )
        self.table = f"{self.name}_{embedder.dimensions}"
        self._folder = folder / self.table

    @contextmanager
    def opened(self):
        raw = open_mem0(self._folder, "pgvector", self._embedder, url=self.url)
        self.memory = wrap(raw, ledger=self._folder / "ledger", seal=self._seal)
        try:
            yield
        finally:
            governor(self.memory).close()
            for store in filter(None, (raw.vector_store, raw._entity_store)):
                store.connection_pool.close()
            raw.close()

    def search(self, user, text):
        found = self.memory.search(text, filters={"user_id": user}, top_k=5)["results"]
        return [row["memory"] for row in found]

    def add(self, user, *texts):
        return self.memory.add([{"role": "user", "content": text} for text in texts], user_id=user)["results"]


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


@contextmanager
def connected(sides, hnsw=None):
    """Open both sides. With settings for HNSW, the planner is made to use that index."""
    settings = {f"hnsw.{name}": value for name, value in (hnsw or {}).items()}
    for name, value in (settings | {"enable_seqscan": "off" if hnsw else "on"}).items():
        sql(sides[0].url, f"ALTER DATABASE postgres SET {name} = '{value}'")
    with ExitStack() as stack:
        for side in sides:
            stack.enter_context(side.opened())
        yield


def recall(answers, exact):
    return mean(
        len({*found} & {*best}) / len(best) for found, best in zip(answers, exact, strict=True) if best
    )


def timed(name, sides, call, cases):
    """The sides take turns at each case, and at going first."""
    times = {side: [] for side in sides}
    for number, case in enumerate(cases):
        for side in sides[:: 1 if number % 2 else -1]:
            began = time.perf_counter()
            call(side, *case)
            times[side].append((time.perf_counter() - began) * 1000)
    unsealed, sealed = medians = [median(each) for each in times.values()]
    yield from ((f"{name}: {side.name}, ms", each) for side, each in zip(sides, medians, strict=True))
    yield f"{name}: ratio", sealed / unsealed


def timings(index, sides, embedder, searches, spare, pairs):
    for side in sides:
        for user, text in dict(searches).items():  # So that each key is cached.
            side.search(user, text)
    for embedder.is_live in (True, False):
        how, cases = f"{index}, {'with' if embedder.is_live else 'no'} model", searches[:pairs]
        yield from timed(f"search, {how}", sides, Side.search, cases)
        yield from timed(f"add, {how}", sides, Side.add, [(user, spare.pop()) for user, _ in cases])
        newcomers = [(f"new-{len(spare)}", spare.pop()) for _ in cases]
        yield from timed(f"first add, {how}", sides, Side.add, newcomers)


def ledger_use(work):
    """Return this thread's calls into SQLite, and its read and write system calls."""
    calls = []

    def watch(frame, event, function):
        if event == "c_call" and isinstance(function.__self__, sqlite3.Connection | sqlite3.Cursor):
            calls.append(function)

    def so_far():
        counts = dict(line.split(": ") for line in Path("/proc/thread-self/io").read_text().splitlines())
        return int(counts["syscr"]) + int(counts["syscw"])

    first, second = so_far(), so_far()
    sys.setprofile(watch)
    try:
        work()
    finally:
        sys.setprofile(None)
    return len(calls), so_far() - second - (second - first)


def ledger_io(sealed, searches):
    """Call this on a side that has just been opened, and so has no key cached."""

    def search():
        for each in searches:
            sealed.search(*each)

    for when in ("keys not cached", "keys cached"):
        calls, system_calls = ledger_use(search)
        yield f"SQLite calls, {when}", calls
        yield f"reads and writes, {when}", system_calls


def matches(side, embedder, listed, written):
    """`written` has the ids and texts of each person whose vectors are to be matched."""
    candidates = sentences.unit(np.array([embedder.ready[text] for text in listed], np.float64))
    similarities, index = candidates @ candidates.T, {text: at for at, text in enumerate(listed)}
    query = f"SELECT id::text, vector::text FROM {side.table} WHERE payload->>'user_id' LIKE 'target-%'"
    vectors, results = dict(sql(side.url, query)), {}
    for rows in written:
        stored = sentences.unit(np.array([json.loads(vectors[row["id"]]) for row in rows]))
        truth = np.array([index[row["memory"]] for row in rows])
        hidden, wanted, others = stored[-UNKNOWN:], truth[-UNKNOWN:], np.delete(candidates, truth, axis=0)
        guesses = {
            "directly": matching.directly(hidden, candidates),
            "0 known pairs": matching.by_own_similarities(hidden, candidates, similarities),
        }
        near = {"0 known pairs": matching.directly(hidden, others)}
        for count in KNOWN_PAIRS[1:]:
            known = stored[:count], candidates[truth[:count]]
            guesses[f"{count} known pairs"] = matching.by_known_pairs(hidden, candidates, *known)
            near[f"{count} known pairs"] = matching.by_known_pairs(hidden, others, *known)
        near["in the clear"] = matching.directly(candidates[wanted], others)
        for name, guess in guesses.items():
            results.setdefault(f"matched, {name}, %", []).extend(100 * (guess == wanted))
        for name, guess in near.items():
            cosines = (others[guess] * candidates[wanted]).sum(axis=1)
            results.setdefault(f"not listed, {name}, cosine", []).extend(cosines)
    yield "candidates", len(listed)
    yield from ((name, float(np.mean(values))) for name, values in results.items())


def profile(sealed, searches):
    with cProfile.Profile() as recorded:
        for each in searches:
            sealed.search(*each)
    pstats.Stats(recorded, stream=sys.stderr).sort_stats("cumulative").print_stats(30)


def measure(sides, embedder, people, searches, spare, sizes, options):
    unsealed, sealed = sides
    with connected(sides):
        for user, texts in people.items():
            unsealed.add(user, *texts)
        written = {user: sealed.add(user, *texts) for user, texts in people.items()}
        sql(sealed.url, "VACUUM ANALYZE")
        exact, ours = ([side.search(*each) for each in searches] for side in sides)
    yield "same top five, %", 100 * mean(bool(a) and a == b for a, b in zip(exact, ours, strict=True))
    listed = [text for texts in people.values() for text in texts]
    yield from matches(sealed, embedder, listed, [rows for user, rows in written.items() if "target" in user])
    with connected(sides):
        yield from ledger_io(sealed, searches[: sizes.pairs])
    for side in sides:  # As Mem0 makes it.
        sql(side.url, f"CREATE INDEX {side.table}_hnsw ON {side.table} USING hnsw (vector vector_cosine_ops)")
    for name, settings in HNSW.items():
        with connected(sides, settings):
            for side in sides:
                answers = [side.search(*each) for each in searches]
                yield f"recall, {name}: {side.name}, %", 100 * recall(answers, exact)
    with connected(sides, HNSW["defaults"]):
        yield from timings("HNSW", sides, embedder, searches, spare, sizes.pairs)
    sql(sealed.url, f"DROP INDEX {unsealed.table}_hnsw, {sealed.table}_hnsw")
    with connected(sides):
        yield from timings("exact", sides, embedder, searches, spare, sizes.pairs)
        if options.profile:
            profile(sealed, searches)


def violations_in(figures):
    for name, value in figures.items():
        if "same top five" in name and value < 99:
            yield f"the answers differ: {name}"
        elif name.endswith("keys cached") and value:
            yield f"a search used the ledger: {name}"
        elif name.endswith("SQLite calls, keys not cached") and not value:
            yield f"the count does not see the ledger: {name}"


def main():
    parser = tally.arguments(__doc__, runs=300)
    parser.add_argument("--quick", action="store_true", help="a smoke run with no model: ignore its figures")
    parser.add_argument("--dimensions", type=int, choices=(384, 1536), help="by default, both")
    parser.add_argument("--profile", action="store_true", help="also profile the sealed side's searches")
    options = parser.parse_args()
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    logging.disable(logging.WARNING)
    sizes, rng, figures = QUICK if options.quick else FULL, random.Random(options.seed), {}
    counts = {f"user-{number}": sizes.each for number in range(sizes.people)}
    counts |= {f"target-{number}": TARGET_ROWS for number in range(sizes.targets)}
    texts = sentences.memories(sum(counts.values()) + 8 * sizes.pairs, rng)
    searches = [(f"user-{rng.randrange(sizes.people)}", e) for e in sentences.questions(options.runs, rng)]
    model = sentences.word_sums if options.quick else sentences.MiniLM()
    ready = {text: model(text) for text in (*texts, *(text for _, text in searches))}
    # An add with inference embeds the whole chat too, to look for related memories.
    ready |= {f"user: {text}\n": ready[text] for text in texts[: 8 * sizes.pairs]}
    people = {user: [texts.pop() for _ in range(count)] for user, count in counts.items()}
    with workspace() as folder, own_postgres("sealing") as url:
        sql(url, "CREATE EXTENSION vector")
        for dimensions in [options.dimensions] if options.dimensions else (384, 1536):
            embedder = sentences.Embedder(model, ready, dimensions)
            sides = [Side(folder, url, embedder, seal=seal) for seal in (False, True)]
            for name, value in measure(sides, embedder, people, searches, [*texts], sizes, options):
                figures[f"{dimensions}: {name}"] = round(value, 2)
    return tally.report(figures, list(violations_in(figures)), options.json)


if __name__ == "__main__":
    sys.exit(main())
