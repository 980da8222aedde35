"""What `log_reads=True` adds to a search, over a store that answers at once with ten rows.

    uv run python benchmarks/read_log.py [--quick] [--json]

A client with the log and one without take turns, and a figure is the difference between their medians.
`on the path` is the searching thread's processor time. `in all` is the whole process's, until the last
batch is committed. The exit status is 1 only if the log lacks a read.
"""

import argparse
import gc
import json
import logging
import sys
import tempfile
import time
import uuid
from statistics import median

from quietus.wrap import governor, wrap

ROWS = 10
CASES = {"1 person": 1, "100 people": 100, "a new person each time": None}


class Answering:
    def __init__(self, people):
        self._answers = {
            who: {
                "results": [{"id": str(uuid.uuid4()), "memory": "tea", "user_id": who} for _ in range(ROWS)]
            }
            for who in set(people)
        }

    def add(self, text, user_id):
        raise NotImplementedError

    def search(self, query, user_id):
        return self._answers[user_id]

    def delete_all(self, user_id):
        raise NotImplementedError


def turn(people, logged):
    """Return the microseconds that a search takes on its own thread, and in the whole process."""
    with tempfile.TemporaryDirectory(prefix="read-log-") as folder:
        memory = wrap(Answering(people), ledger=f"{folder}/ledger", log_reads=logged)
        gc.collect()
        thread, process = time.thread_time(), time.process_time()
        for who in people:
            memory.search("tea", user_id=who)
        thread = time.thread_time() - thread
        governor(memory).close()
        process = time.process_time() - process
        if logged:
            with governor(memory) as asked:
                reads = asked.reads(people[-1])
            if reads.gaps or [len(each.memory_ids) for each in reads] != [ROWS] * people.count(people[-1]):
                sys.exit("No result: the log does not have every read")
    return thread / len(people) * 1e6, process / len(people) * 1e6


def measure(searches, rounds):
    for case, count in CASES.items():
        people = [f"user-{number % (count or searches)}" for number in range(searches)]
        times = {False: [], True: []}
        for number in range(rounds):
            for logged in sorted(times, reverse=bool(number % 2)):
                times[logged].append(turn(people, logged))
        plain, logged = ([median(each) for each in zip(*side, strict=True)] for side in times.values())
        yield {"case": case, "on_the_path_us": logged[0] - plain[0], "in_all_us": logged[1] - plain[1]}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="a smoke run: ignore its figures")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    options = parser.parse_args()
    logging.getLogger("quietus").setLevel(logging.ERROR)  # It warns of each new ledger.
    rows = list(measure(*((200, 1) if options.quick else (5000, 7))))
    if options.json:
        print(json.dumps(rows, indent=2))
        return
    for row in rows:
        print(f"{row['case']:24}{row['on_the_path_us']:6.1f} µs on the path{row['in_all_us']:8.1f} µs in all")


if __name__ == "__main__":
    main()
