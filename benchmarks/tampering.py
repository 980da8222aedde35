"""Tampering: damage a ledger of our own behind its back, and see whether `verify` says so.

The oracle compares rows, and shares no code with the verifier. Each change of meaning must be
reported, and no untouched ledger may be. Only a rollback, or a rewrite with the signing key, may
need an anchor. The seed fixes the edits; the ledger's keys and times are new in each run.
"""

import argparse
import json
import logging
import secrets
import sqlite3
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from random import Random
from typing import Any

from rig.damage import ODD_NUMBERS, Tables, edited, edited_json, rebuilt
from rig.specimen import fill

from quietus.ledger import Ledger
from quietus.ledger.backends.sqlite.folder import LOG
from quietus.ledger.keys.keyring import KeyKind, make_keys
from quietus.ledger.location import PostgresUrl
from quietus.ledger.tlog.note import Signer

TABLES = "entries", "head", "checkpoints", "standing", "unsettled", "mentions"
TARGETS = {  # Its table, the columns to edit, and how its rows' names begin.
    "entries": ("entries", (0, 1), ""),
    "tree": ("entries", (2,), ""),
    "latest checkpoint": ("head", (0,), ""),
    "kept checkpoints": ("checkpoints", (0, 1), ""),
    "fences": ("standing", (0, 1), ("fence/", "watch/")),
    "holds": ("standing", (0, 1), ("hold/", "held/")),
    "tokens and keys": ("standing", (0, 1), ("token/", "principal/", "key/", "rotation/")),
    "subject index": ("mentions", (0, 1), ""),
    "unsettled writes": ("unsettled", (0,), ""),
}
NEED_AN_ANCHOR = "rewrite, with the key", "rollback"
KINDS = *TARGETS, "rewrite, without the key", "rewrite, with another key", *NEED_AN_ANCHOR
MOVES = "edit", "edit", "delete", "insert", "swap", "truncate"
COLUMNS = "runs", "changed", "reported", "only_by_anchor", "violations"


class RawText(bytes):
    """Stored as text, although it is not UTF-8."""


class Intruder:
    """A connection of its own to the ledger's database."""

    def __init__(self, connection: Any, refusals: tuple[type[Exception], ...]) -> None:
        self._connection, self._refusals = connection, refusals
        self.untyped = isinstance(connection, sqlite3.Connection)

    def read(self, names: Any = TABLES) -> Tables:
        execute = self._connection.execute
        return {name: [list(row) for row in execute(f"SELECT * FROM {name} ORDER BY 1")] for name in names}

    def write(self, tables: Tables) -> bool:
        """False if the database refuses it."""
        execute, mark = self._connection.execute, "?" if self.untyped else "%s"
        execute("BEGIN")
        try:
            for name, rows in tables.items():
                execute(f"DELETE FROM {name}")
                if rows:
                    cell = {True: "CAST(? AS TEXT)", False: mark}
                    marks = "),(".join(",".join(cell[type(each) is RawText] for each in row) for row in rows)
                    execute(f"INSERT INTO {name} VALUES ({marks})", [each for row in rows for each in row])
        except self._refusals:
            execute("ROLLBACK")
            return False
        execute("COMMIT")
        return True


def meaning(tables: Tables, origin: str) -> dict[str, Any]:
    """Bytes are the same whether stored as text or not. Others' signatures, and repeats, say nothing."""

    def octets(value: Any) -> bytes:
        return bytes(value) if isinstance(value, bytes) else str(value).encode()

    def note(value: Any) -> object:
        if not isinstance(value, str):
            return repr(value)
        text, _, lines = value.rpartition("\n\n")
        return text, frozenset(line for line in lines.split("\n") if line.startswith(f"— {origin} "))

    said = {
        "entries": lambda index, body, hashes: (index, octets(body), octets(hashes)),
        "head": lambda text, slot: (note(text), slot),
        "checkpoints": lambda index, text: (index, note(text)),
    }
    return {
        name: {said[name](*row) if name in said else tuple(row) for row in rows}
        for name, rows in tables.items()
    }


def other_value(rng: Random, value: Any, untyped: bool) -> Any:
    data = value if isinstance(value, bytes) else str(value).encode()
    if untyped and rng.random() < 0.25:
        return rng.choice([data, RawText(data), RawText(data + b"\xff"), b"", "", "x", 1.5, *ODD_NUMBERS])
    if isinstance(value, int):
        return rng.choice([value - 1, value + 1, rng.randrange(60), rng.choice(ODD_NUMBERS)])
    if isinstance(value, str):
        return edited(rng, data).decode(errors="replace")
    return edited_json(rng, data) if data[:1] == b"{" and rng.random() < 0.5 else edited(rng, data)


def damaged_rows(rng: Random, genuine: Tables, kind: str, untyped: bool) -> Tables:
    name, columns, prefixes = TARGETS[kind]
    rows = [list(row) for row in genuine[name]]
    chosen = [row for row in rows if str(row[0]).startswith(prefixes)]
    row, other, column = rng.choice(chosen), rng.choice(rows), rng.choice(columns)
    match rng.choice(MOVES):
        case "swap":
            row[column], other[column] = other[column], row[column]
        case "delete" if kind != "tree":
            rows.remove(row)
        case "truncate" if kind != "tree":
            rows = [each for each in rows if each not in chosen[chosen.index(row) :]]
        case "insert" if kind != "tree":
            rows.append([other_value(rng, row[0], untyped), *row[1:]])
        case _:
            row[column] = other_value(rng, row[column], untyped)
    return {name: rows}


def rewritten(rng: Random, bodies: list[bytes]) -> list[bytes]:
    """Never a mere extension: with the key, that is an honest write."""
    bodies, at, other = list(bodies), *rng.sample(range(len(bodies)), 2)
    match rng.choice(MOVES):
        case "edit":
            bodies[at] = rng.choice([edited, edited_json])(rng, bodies[at])
        case "delete":
            del bodies[at]
        case "insert":
            bodies.insert(at, bodies[other])
        case "swap":
            bodies[at], bodies[other] = bodies[other], bodies[at]
        case "truncate":
            del bodies[at:]
    return bodies


def damage(rng: Random, kind: str, genuine: Tables, ledger: Ledger, past: list[str], untyped: bool) -> Tables:
    if kind in TARGETS:
        return damaged_rows(rng, genuine, kind, untyped)
    bodies, slot = [row[1] for row in genuine["entries"]], genuine["head"][0][1]
    if kind == "rollback":
        size = int((note := rng.choice(past)).split("\n")[1])
        kept = [row for row in genuine["checkpoints"] if row[0] < size]
        return {**rebuilt(bodies[:size]), "checkpoints": kept, "head": [[note, slot]]}
    own = ledger.key_set.signers
    signers = {
        "rewrite, without the key": [],
        "rewrite, with another key": [Signer(own[0].key.name, rng.randbytes(32))],
        "rewrite, with the key": own,
    }
    tables = rebuilt(rewritten(rng, bodies), signers[kind])
    for row in tables.get("head", ()):
        row.append(slot)
    return tables


def campaign(ledger: Ledger, intruder: Intruder, seed: int, runs: int) -> dict[str, Any]:
    past, rng = fill(ledger).checkpoints, Random(seed)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    violations: list[str] = []

    def judge(kind: str, run: int, changed: bool) -> None:
        try:
            plain = not ledger.verify().ok
            needed = not plain or run % 10 == 0  # Now and then, to see that an anchor hides nothing.
            anchored = not ledger.verify(anchors=[anchor]).ok if needed else True
        except Exception as error:
            plain, anchored, wrong = False, False, f"verify raised {error!r}"
        else:
            missed = changed and not (anchored and (plain or kind in NEED_AN_ANCHOR))
            alarm = (plain or anchored) and kind.startswith("control")
            wrong = "not reported" if missed else "a false alarm" if alarm else ""
        found = 1, changed, changed and anchored, changed and anchored and not plain, bool(wrong)
        counts[kind].update(dict(zip(COLUMNS, map(int, found), strict=True)))
        if wrong:
            violations.append(f"run {run}, {kind}: {wrong}")

    anchor, finished = past[-1], intruder.read()
    for run in range(max(runs // 50, 1)):
        intruder.write(finished)
        judge("control", run, False)
    ledger.commit(lambda log: log.append("write", op="add", effect="add", subjects=["unfinished"]))
    anchor, genuine = ledger.checkpoint(), intruder.read()
    origin = anchor.partition("\n")[0]
    meant = meaning(genuine, origin)
    for run in range(runs):
        kind = KINDS[run % len(KINDS)]
        while not intruder.write(tables := damage(rng, kind, genuine, ledger, past, intruder.untyped)):
            continue  # A repeated key, or a wrong type: draw again.
        stored = meaning(intruder.read(tables), origin)
        judge(kind, run, any(rows != meant[name] for name, rows in stored.items()))
        intruder.write({name: genuine[name] for name in tables})
        if run % 50 == 0:
            judge("control, write unfinished", run, False)
    return {"entries": len(genuine["entries"]), "kinds": counts, "violations": violations}


def _text(data: bytes) -> str | RawText:
    with suppress(UnicodeDecodeError):
        return data.decode()
    return RawText(data)


@contextmanager
def scratch_ledger(server: str | None) -> Iterator[tuple[Ledger, Intruder]]:
    with tempfile.TemporaryDirectory(dir="/dev/shm" if Path("/dev/shm").is_dir() else None) as scratch:
        folder = Path(scratch, "ledger")
        if not server:
            with (
                closing(Ledger(folder)) as ledger,
                closing(sqlite3.connect(folder / LOG, isolation_level=None)) as connection,
            ):
                connection.text_factory = _text
                yield ledger, Intruder(connection, (sqlite3.IntegrityError, OverflowError))
            return
        import psycopg

        make_keys(folder)
        url = PostgresUrl.parse(server).with_parameters(
            tenant=f"tampering-{secrets.token_hex(4)}", keys=folder
        )
        with psycopg.connect(url.conninfo, autocommit=True, options=f'-c search_path="{url.schema}"') as own:
            try:
                with closing(Ledger(url)) as ledger:
                    ledger.key_set.rings[KeyKind.SIGNING].add()
                    yield ledger, Intruder(own, (psycopg.IntegrityError, psycopg.DataError))
                    ledger.liveness.leave()
            finally:
                own.execute(f'DROP SCHEMA IF EXISTS "{url.schema}" CASCADE')


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runs", type=int, default=25_000)
    parser.add_argument("--ledger", help="a PostgreSQL URL, where a tenant is made and then dropped")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    logging.getLogger("quietus").setLevel(logging.ERROR)
    with scratch_ledger(options.ledger) as (ledger, intruder):
        result = campaign(ledger, intruder, options.seed, options.runs)
    if options.json:
        print(json.dumps(result))
    else:
        print(f"{result['entries']} entries".ljust(26), *(name.rjust(14) for name in COLUMNS))
        for kind, counts in sorted(result["kinds"].items()):
            print(kind.ljust(26), *(f"{counts[name]:14}" for name in COLUMNS))
        for violation in result["violations"][:20]:
            print(violation)
    return bool(result["violations"])


if __name__ == "__main__":
    sys.exit(main())
