"""Several processes writing to one ledger, on a PostgreSQL of the run's own that fsyncs each commit."""

import itertools
import multiprocessing
import os
import secrets
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import psycopg

from quietus.ledger.keys.keyring import make_keys
from quietus.ledger.location import PostgresUrl

from .calls import THREADS
from .rows import Row, Target
from .run import require
from .sides import FLOOR_ROW_BYTES, PLAIN, Quietus, Side, require_adds, subject

SCRIPT = Path(__file__).resolve().parents[2] / ".ci" / "postgres"
WRITERS = (1, 2, 4)


class BareCommit(Side):
    name = "PostgreSQL commit"

    def __init__(self, url):
        super().__init__(url)
        self.connection = psycopg.connect(url, autocommit=True)

    def add(self, who):
        self.connection.execute("INSERT INTO floor VALUES (%s)", ((who + PLAIN).ljust(FLOOR_ROW_BYTES),))

    def adds(self):
        return self.connection.execute("SELECT count(*) FROM floor").fetchone()[0]

    def close(self):
        self.connection.close()


def writers(run):
    """Adds a second to a ledger on PostgreSQL, from 1, 2 and 4 processes, and from 32 threads of one."""
    with _own_server() as url, ExitStack() as stack:
        make_keys(keys := run.new_folder())
        places = {Quietus: PostgresUrl.parse(url).with_parameters(keys=keys).text, BareCommit: url}
        quietus, bare = (stack.enter_context(closing(kind(place))) for kind, place in places.items())
        bare.connection.execute("CREATE TABLE floor (body text)")
        pipes = [stack.enter_context(_writer(run, places, number)) for number in range(max(WRITERS))]
        done = Counter(dict.fromkeys(places, sum(pipe.recv() for pipe in pipes)))
        cases = [*itertools.product(WRITERS, places, [1]), (1, Quietus, THREADS)]
        rates = dict(zip(cases, run.medians(cases, partial(_turn, pipes, done)), strict=True))
        work = {"adds": {side.name: require_adds(side, done[type(side)]) for side in (quietus, bare)}}
        quietus.verify()
    for count in WRITERS:
        name = f"adds, {count} writer{'s' * (count > 1)}"
        target = Target(">=", 0.2) if count == 1 else None
        yield Row(name, "/s", rates[count, Quietus, 1], bare.name, rates[count, BareCommit, 1], target, work)
    name, one_bare = f"adds, {THREADS} threads of 1 writer", rates[1, BareCommit, 1]
    yield Row(name, "/s", rates[1, Quietus, THREADS], bare.name, one_bare, Target(">=", 0.6), work)


def _turn(pipes, done, case):
    count, kind, threads = case
    began = time.perf_counter()
    for pipe in pipes[:count]:
        pipe.send((kind, threads))
    adds = sum(pipe.recv() for pipe in pipes[:count])
    done[kind] += adds
    return adds / (time.perf_counter() - began)


@contextmanager
def _own_server():
    named = os.environ | {"TEST_POSTGRES_NAME": f"overhead-{secrets.token_hex(4)}"}
    try:
        started = subprocess.run([SCRIPT, "start"], env=named, stdout=subprocess.PIPE, text=True)
        require(started.returncode == 0, "PostgreSQL did not start")
        yield started.stdout.strip()
    finally:
        subprocess.run([SCRIPT, "stop"], env=named, check=True)


@contextmanager
def _writer(run, places, number):
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_write, args=(run, places, number, theirs))
    process.start()
    theirs.close()
    try:
        yield ours
    finally:
        ours.close()
        process.join()


def _write(run, places, number, pipe):
    """Makes its subjects known. Then, for each side that it is sent, adds for a while and says how many."""
    known = [subject(f"{number}-{each}") for each in range(run.sizes.subjects)]
    with ExitStack() as stack:
        sides = {kind: stack.enter_context(closing(kind(place))) for kind, place in places.items()}
        for side, who in itertools.product(sides.values(), known):
            side.add(who)
        sides[Quietus].settle()
        pipe.send(len(known))
        while True:
            try:
                kind, threads = pipe.recv()
            except EOFError:
                return
            add = partial(_add_until, sides[kind], known, time.monotonic() + run.sizes.seconds)
            with run.profiled(kind is Quietus), ThreadPoolExecutor(threads) as pool:
                adds = sum(pool.map(add, range(threads)))
                sides[kind].settle()
            pipe.send(adds)


def _add_until(side, known, end, first):
    adds = 0
    while not adds or time.monotonic() < end:
        side.add(known[(first + adds) % len(known)])
        adds += 1
    return adds
