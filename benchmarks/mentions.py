"""How long one search for mentions takes in a large Mem0, and how much memory it needs.

The rows are loaded in bulk, each memory with one history row. Some name a person, and must all be found.
"""

import argparse
import json
import os
import sys
import tempfile
import time
import tracemalloc
import uuid
from pathlib import Path
from random import Random

from quietus.cli.offline import DIMENSIONS, offline_memory
from quietus.wrap import governor, wrap

WORDS = "likes visited prefers asked about tea trains Zürich the garden a dentist on Monday 東京 with".split()  # noqa: SIM905
NAMED = 100


def load(memory, count, people):
    """Return the ids of the memories that name somebody, by that person."""
    from qdrant_client.models import PointStruct

    random, planted, store = Random(0), {}, memory.vector_store
    store.client._client.collections[store.collection_name].storage.storage.execute("PRAGMA synchronous = 0")
    for start in range(0, count, 1000):
        rows = {}
        for number in range(start, min(count, start + 1000)):
            key, text = str(uuid.UUID(int=random.getrandbits(128))), " ".join(random.choices(WORDS, k=14))
            if number % max(1, count // NAMED) == 0:
                person = random.choice(list(people))
                text += f" {people[person][0].upper()}'s"
                planted.setdefault(person, set()).add(key)
            rows[key] = {"data": text, "user_id": f"user{number % 1000}", "topic": random.choice(WORDS)}
        points = [PointStruct(id=key, vector=[1.0] * DIMENSIONS, payload=row) for key, row in rows.items()]
        store.client.upsert(store.collection_name, points)
        memory.db.batch_add_history(
            [{"memory_id": key, "new_memory": row["data"], "event": "ADD"} for key, row in rows.items()]
        )
    return planted


def search(memory, people):
    began, cpu = time.perf_counter(), time.process_time()
    found = governor(memory).mentions_of(people)
    seconds = {"seconds": round(time.perf_counter() - began, 1), "cpu": round(time.process_time() - cpu, 1)}
    return seconds, {key: {each.memory_id for each in hits} for key, hits in found.items() if hits}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memories", type=int, default=100_000)
    parser.add_argument("--people", type=int, default=1000, help="Each has a name and an email.")
    options = parser.parse_args()
    people = {f"p{n}": [f"Alice Meier{n}", f"alice{n}@example.org"] for n in range(options.people)}
    with tempfile.TemporaryDirectory() as folder:
        memory = wrap(raw := offline_memory(Path(folder)), ledger=os.path.join(folder, "ledger"))
        planted = load(raw, options.memories, people)
        one = dict([next(each for each in people.items() if each[0] in planted)])
        (for_one, _), (for_all, found) = search(memory, one), search(memory, people)
        tracemalloc.start()
        search(memory, people)
        peak = round(tracemalloc.get_traced_memory()[1] / 1e6, 1)
    result = {"one person": for_one, "everyone": for_all, "peak MB": peak, "exact": found == planted}
    print(json.dumps(vars(options) | result))
    return found != planted


if __name__ == "__main__":
    sys.exit(main())
