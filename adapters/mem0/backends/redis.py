"""Redis. Quietus lists the keys themselves, and asks the search index nothing.

The index of the memories also covers the entities' keys, whose prefix begins with theirs. And it matches an
id as a tag: in any letter case, and split at its commas.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import numpy as np

from ...scrub import ScrubPlan
from . import servers, vectors
from .servers import ScrubIncomplete

_FIELDS = (
    "memory_id",
    "memory",
    "hash",
    "user_id",
    "agent_id",
    "run_id",
    "created_at",
    "updated_at",
    "metadata",
)
_OWN_FIELDS = ("data", "hash", "user_id", "agent_id", "run_id", "created_at", "updated_at")
"""The parts of a payload that Mem0 keeps apart from its metadata."""
_SAVE_SECONDS = 3600
_BUSY = ("aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress")
_STEPS = {
    servers.WRITE_AHEAD_LOG: "Run `BGREWRITEAOF`. If `appendonly` is off, delete the old files instead.",
    servers.SNAPSHOTS: "On the server and on each replica, run `BGSAVE` or delete the old snapshot. "
    "On each replica that has an append-only file, run `BGREWRITEAOF`.",
    servers.QUERY_LOG: "Run `SLOWLOG RESET`.",
}


class Redis(servers.ReadByDriver):
    @property
    def keeps(self) -> Sequence[str]:
        return tuple(_STEPS)

    def listing(self, vector_store: Any, filters: dict[str, Any] | None) -> vectors.Payloads:
        """Return the rows that have these values, and those that Mem0's own filter would take for them."""
        wanted = {name: str(value) for name, value in (filters or {}).items()}
        ids = _ids(vector_store)
        if wanted:
            tagged = _hashes(vector_store, set(ids), list(wanted))
            ids = (
                key for key, row in tagged if all(_has_tag(row.get(name), wanted[name]) for name in wanted)
            )
        return self.get(vector_store, set(ids))

    def page(self, vector_store: Any, size: int) -> vectors.Payloads:
        rows, ids = vectors.Payloads(), _ids(vector_store)
        while more := list(islice(ids, size - len(rows))):
            rows |= self.get(vector_store, more)
        return rows

    def sample(self, vector_store: Any, field: str, value: str, size: int) -> vectors.Payloads:
        rows = (each for page in self.pages(vector_store) for each in page.items())
        return dict(islice(((key, row) for key, row in rows if str(row.get(field)) == value), size))

    def pages(self, vector_store: Any) -> Iterator[vectors.Payloads]:
        return (self.get(vector_store, page) for page in vectors.in_pages(_ids(vector_store)))

    def get(self, vector_store: Any, ids: Collection[str]) -> vectors.Payloads:
        """The keys of a collection named `a:b` look like those of `a`, but end in more than their id."""
        rows = _hashes(vector_store, ids, _FIELDS)
        return {key: _payload(row) for key, row in rows if row.get("memory_id") == key}

    def remove(self, vector_store: Any, ids: Collection[str]) -> None:
        for page in servers.pages(ids):
            pipeline = vector_store.client.pipeline(transaction=False)
            for key in page:
                pipeline.unlink(_prefix(vector_store) + key)
            pipeline.execute()

    def vectors_of(self, vector_store: Any, ids: Collection[str]) -> Mapping[str, Any]:
        pipeline = vector_store.client.pipeline(transaction=False)
        for key in ids:
            pipeline.hget(_prefix(vector_store) + key, "embedding")
        return {key: np.frombuffer(each, "<f4") for key, each in zip(ids, pipeline.execute(), strict=True)}

    def replace(self, vector_store: Any, rows: Mapping[str, vectors.Whole]) -> None:
        pipeline = vector_store.client.pipeline(transaction=False)
        for key, (vector, payload) in rows.items():
            metadata = {name: value for name, value in payload.items() if name not in _OWN_FIELDS}
            fields = {"memory": payload["data"], "hash": payload.get("hash", "")}
            fields |= {"metadata": json.dumps(metadata), "embedding": np.array(vector, "<f4").tobytes()}
            pipeline.hset(_prefix(vector_store) + key, mapping=fields)
        pipeline.execute()

    def scrub_plan(self) -> ScrubPlan | None:
        server = self.client.vector_store.client
        appends, saves = _persistence(server)
        if not (appends or saves):
            return None
        is_alone = not server.info("replication").get("connected_slaves")
        removes = (servers.WRITE_AHEAD_LOG,) * appends + (servers.SNAPSHOTS,) * (saves and is_alone)
        commands = " and ".join(["BGREWRITEAOF"] * appends + ["BGSAVE"] * saves)
        return ScrubPlan(
            f"Runs {commands}, which write the whole server's files anew.",
            "Nothing, but the server pauses to fork, and may need up to twice its memory.",
            removes,
            {name: step for name, step in _STEPS.items() if name not in removes},
        )

    def scrub(self) -> None:
        server = self.client.vector_store.client
        appends, saves = _persistence(server)
        if appends:
            _write_anew(server, "BGREWRITEAOF", "aof_last_bgrewrite_status", "aof_rewrites")
        if saves:
            _write_anew(server, "BGSAVE", "rdb_last_bgsave_status", "rdb_saves")


def _prefix(vector_store: Any) -> str:
    return f"{vector_store.schema['index']['prefix']}:"


def _text(value: bytes | str) -> str:
    return value if isinstance(value, str) else value.decode()


def _ids(vector_store: Any) -> Iterator[str]:
    """Yield the id in each of the collection's keys, at least once."""
    prefix = _prefix(vector_store)
    pattern = re.sub(r"[\\*?\[\]]", r"\\\g<0>", prefix) + "*"
    for key in vector_store.client.scan_iter(match=pattern, count=10 * servers.PAGE, _type="hash"):
        yield _text(key).removeprefix(prefix)


def _hashes(
    vector_store: Any, ids: Collection[str], fields: Sequence[str]
) -> Iterator[tuple[str, dict[str, str]]]:
    for page in servers.pages(ids):
        pipeline = vector_store.client.pipeline(transaction=False)
        for key in page:
            pipeline.hmget(_prefix(vector_store) + key, fields)
        for key, values in zip(page, pipeline.execute(), strict=True):
            yield (
                key,
                {name: _text(each) for name, each in zip(fields, values, strict=True) if each is not None},
            )


def _has_tag(stored: str | None, wanted: str) -> bool:
    return stored is not None and wanted.lower() in (
        tag.strip().lower() for tag in (stored, *stored.split(","))
    )


def _payload(row: dict[str, str]) -> dict[str, Any]:
    """Return a hash as the payload that Mem0 stored in it."""
    payload: dict[str, Any] = {"data": row.get("memory", "")}
    payload |= {name: row[name] for name in ("hash", "user_id", "agent_id", "run_id") if name in row}
    for name in row.keys() & {"created_at", "updated_at"}:
        payload[name] = datetime.fromtimestamp(int(row[name]), UTC).isoformat(timespec="microseconds")
    return {**json.loads(row.get("metadata", "{}")), **payload}


def _persistence(server: Any) -> tuple[bool, bool]:
    """Return whether the server keeps an append-only file, and whether it is known to save snapshots.

    A scrub must not put on disk what the operator keeps off it.
    """
    from redis import ResponseError

    appends = saves = False
    with suppress(ResponseError):  # Hosted servers refuse these commands.
        appends = bool(server.info("persistence").get("aof_enabled"))
        saves = bool(server.config_get("save").get("save"))
    return appends, saves


def _write_anew(server: Any, command: str, status: str, counter: str) -> None:
    """Run a background save to its end. One that is already running may have begun before a delete."""

    def wait() -> Any:
        servers.wait_until(
            lambda: not any(map(server.info("persistence").get, _BUSY)),
            _SAVE_SECONDS,
            "Redis is still writing its files. Scrub again when it has finished",
        )
        return server.info()

    before = wait()
    server.execute_command(command)
    after = wait()
    has_run = counter not in before or after[counter] > before[counter]  # Redis counts since version 7.
    if after[status] != "ok" or not has_run or after.get("run_id") != before.get("run_id"):
        raise ScrubIncomplete(f"Redis could not finish {command}. Its log says why")
