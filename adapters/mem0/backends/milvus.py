"""Milvus: Lite 3, which runs inside this process, or else a server or an older Lite, which are untested.

Lite keeps a deleted row in its log, its Parquet files and their indexes. A flush empties the log, and only
a compaction rewrites the rest. Its `compact` call does nothing, so Quietus runs the engine's own routine,
which is safe against a kill. No other process can open the folder, so one lock holds back every writer.
"""

import json
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...copies import Doubt, ReadResult, SubjectQuery
from ..guarding import guard
from . import servers, traces, vectors
from .base import Backend, sought_ids

_METHODS = ("insert", "upsert", "delete", "flush", "get", "query", "search")
_INTERNALS = {
    "": (
        *("_maintenance_lock", "_trigger_flush", "_wait_for_bg", "_refresh_segment_cache"),
        *("_cleanup_orphan_index_files", "_schedule_bg_maintenance"),
    ),
    "_compaction_mgr": ("_compact_files", "_gc_delta_files"),
    "_delta_index": ("gc_below", "is_deleted"),
    "_manifest": ("get_all_data_files", "get_all_delta_files"),
}


class Milvus(Backend):
    def __init__(self, client: Any) -> None:
        super().__init__(client)
        if self.paths is not None:
            self.bytes_remedy = "Quietus cannot rewrite this Milvus Lite. Use milvus-lite 3, with Mem0 2"

    @property
    def keeps(self) -> Sequence[str]:
        """A server only marks a deleted row, until it compacts the segment and its log's retention ends."""
        on_server = (servers.DEAD_ROWS, servers.WRITE_AHEAD_LOG, servers.INDEX_FILES)
        return (*super().keeps, *on_server) if self.paths is None else ()

    @property
    def never_verified(self) -> str | None:
        return self.bytes_remedy


class MilvusLite(Backend):
    lists_exactly = True
    bytes_remedy = (
        "a snapshot of the Milvus Lite collection, or a copy in its folder, may hold the subject's rows. "
        "Drop it, then recheck"
    )

    def __init__(self, client: Any) -> None:
        super().__init__(client)
        for store in filter(None, (client.vector_store, client._entity_store)):
            self._engine(store)

    @staticmethod
    def fits(client: Any) -> bool:
        """Return whether the engine is in this process, and has the parts that Quietus relies on."""
        if not hasattr(client, "_entity_store"):
            return False
        engine = _engine_of(client.vector_store, client.config.vector_store.config.db_name)
        parts = {name: getattr(engine, name, None) if name else engine for name in _INTERNALS}
        return all(hasattr(parts[name], each) for name, members in _INTERNALS.items() for each in members)

    @property
    def never_verified(self) -> None:
        return None

    def listing(self, vector_store: Any, filters: dict[str, Any] | None) -> vectors.Payloads:
        return self._query(vector_store, vector_store._create_filter(filters or {}) or 'id != ""')

    def page(self, vector_store: Any, size: int) -> vectors.Payloads:
        return self._query(vector_store, "", limit=size)

    def pages(self, vector_store: Any) -> Iterator[vectors.Payloads]:
        """Ask for all ids at once: Lite promises no order, so pages could shift."""
        ids = [row["id"] for row in self._engine(vector_store).query(output_fields=["id"])]
        return (self.get(vector_store, page) for page in vectors.in_pages(ids))

    def rows_of(self, vector_store: Any, subject: str) -> vectors.Payloads:
        rows = super().rows_of(vector_store, subject)
        if (number := vectors.as_number(subject)) is not None:
            rows |= self.listing(vector_store, {"user_id": number})
        return {key: row for key, row in rows.items() if vectors.owner(row) == subject}

    def get(self, vector_store: Any, ids: Collection[str]) -> vectors.Payloads:
        return {row["id"]: _payload(row) for row in self._get(vector_store, ids, "metadata")}

    def remove(self, vector_store: Any, ids: Collection[str]) -> None:
        self._engine(vector_store).delete(list(ids))

    def remember(self, vector_store: Any, query: SubjectQuery, rows: vectors.Payloads) -> None:
        rows = traces.new_rows(query, rows)
        traces.remember(query, rows, self.vectors_of(vector_store, rows), normalised=_is_cosine(vector_store))

    def vectors_of(self, vector_store: Any, ids: Collection[str]) -> Mapping[str, Any]:
        return {row["id"]: row["vectors"] for row in self._get(vector_store, ids, "vectors")}

    def find_bytes(self, queries: Sequence[SubjectQuery]) -> list[ReadResult]:
        """Parquet is compressed, so those files are read by their ids: there a row is whole or absent."""
        with self._at_rest() as engines:
            paths = _files(engines)
            tables = {path: set(_column(path, "id")) for path in paths if path.suffix == ".parquet"}
            results = traces.find(queries, _uncompressed(paths), self._live_rows, has_dead_rows=False)
            doubt = Doubt.NO_READ_BACK if any(map(_unused_tables, engines)) else None
        named = (
            [e.name for e in tables if not tables[e].isdisjoint(ids)] for ids in map(sought_ids, queries)
        )
        return [
            replace(result, rows=[*result.rows, *names], doubt=doubt)
            for result, names in zip(results, named, strict=True)
        ]

    def files_with_old_versions(self, memory_id: str) -> list[str]:
        with self._at_rest() as engines:
            tables = (path for path in _files(engines) if path.suffix == ".parquet")
            names = [path.name for path in tables for key in _column(path, "id") if key == memory_id]
        return names if len(names) > 1 else []

    def purge_bytes(self, queries: Iterable[SubjectQuery]) -> None:
        for store in self._stores():
            self._engine(store)._wait_for_bg()  # Most of the wait for an index then holds up no writer.
        with self._at_rest(after_indexing=True) as engines:
            for engine in engines:
                _compact(engine)
            traces.dismiss_absent(list(queries), _uncompressed(_files(engines)), self._live_rows)

    def _stores(self) -> list[Any]:
        return [self.client.vector_store, self.client.entity_store]

    def _engine(self, vector_store: Any) -> Any:
        """Return a collection under its lock. Lite takes calls from many threads, and is safe for one."""
        engine = _engine_of(vector_store, self.client.config.vector_store.config.db_name)
        if engine is None:
            raise ConnectionError("Milvus Lite has been stopped")
        guard(engine, _METHODS)
        if engine.load_state != "loaded":  # As after a restart.
            engine.load()
        return engine

    @contextmanager
    def _at_rest(self, *, after_indexing: bool = False) -> Iterator[list[Any]]:
        """Hold back calls and compactions. An index that is being built may be of a file with dead rows."""
        engines = [self._engine(store) for store in self._stores()]
        with ExitStack() as stack:
            for engine in engines:
                stack.enter_context(guard(engine, _METHODS))
                if after_indexing:
                    engine._wait_for_bg()
                stack.enter_context(engine._maintenance_lock)
            yield engines

    def _query(self, vector_store: Any, condition: str, **options: int) -> vectors.Payloads:
        self._engine(vector_store)
        name = vector_store.collection_name
        rows = vector_store.client.query(name, filter=condition, output_fields=["metadata"], **options)
        return {row["id"]: _payload(row) for row in rows}

    def _get(self, vector_store: Any, ids: Collection[str], field: str) -> Iterable[Any]:
        rows: list[Any] = self._engine(vector_store).get(list(ids), output_fields=[field]) if ids else []
        return rows

    def _live_rows(self) -> Iterator[tuple[bytes, bytes]]:
        for store in self._stores():
            rows = self._engine(store).query(output_fields=["metadata", "vectors"])
            for row in rows:
                yield traces.live_row(row["id"], _payload(row))
            matrix = np.array([row["vectors"] for row in rows], "<f4", ndmin=2)
            yield b"", matrix.tobytes()
            if rows and _is_cosine(store):
                yield b"", (matrix / np.linalg.norm(matrix, axis=1, keepdims=True)).tobytes()


def _engine_of(vector_store: Any, database: str | None) -> Any:
    """Return the collection behind the port that a client uses. Its path may lead elsewhere by now."""
    manager = getattr(sys.modules.get("milvus_lite.server_manager"), "server_manager_instance", None)
    address = getattr(getattr(vector_store.client, "_handler", None), "server_address", None)
    for server in list(getattr(manager, "_servers", {}).values()):
        if isinstance(server, tuple) and address == f"127.0.0.1:{server[-1]}":
            return server[1].get_collection(vector_store.collection_name, database_name=database or "default")
    return None


def _compact(engine: Any) -> None:
    """Leave only live rows in the files. The engine's own rules would wait for four files of like size."""
    folder, manifest, deletes = Path(engine.data_dir), engine._manifest, engine._delta_index
    if any(folder.glob("wal/*.arrow")):
        engine._trigger_flush()
    for partition, names in manifest.get_all_data_files().items():
        top = folder / "partitions" / partition
        ids, numbers = ([e for name in names for e in _column(top / name, key)] for key in ("id", "_seq"))
        if len(set(ids)) < len(ids) or any(map(deletes.is_deleted, ids, numbers)):
            engine._compaction_mgr._compact_files(partition, str(top), list(names), manifest, deletes)
    engine._refresh_segment_cache()
    deletes.gc_below(sys.maxsize)  # No row is left for a tombstone to hide.
    engine._compaction_mgr._gc_delta_files(manifest, sys.maxsize)
    if not any(folder.glob("snapshots/*/*.json")):  # What a dropped snapshot or a kill has left.
        for path in _unused_tables(engine):
            path.unlink()
    engine._cleanup_orphan_index_files()
    engine._schedule_bg_maintenance()  # It builds the new indexes.


def _unused_tables(engine: Any) -> set[Path]:
    top, manifest = Path(engine.data_dir, "partitions"), engine._manifest
    lists = (*manifest.get_all_data_files().items(), *manifest.get_all_delta_files().items())
    used = {top / partition / name for partition, names in lists for name in names}
    return {*top.glob("*/data/data_*.parquet"), *top.glob("*/delta/delta_*.parquet")} - used


def _files(engines: Iterable[Any]) -> list[Path]:
    return traces.files_under(*(Path(each.data_dir) for each in engines))


def _uncompressed(paths: Iterable[Path]) -> list[Path]:
    return [each for each in paths if each.suffix != ".parquet"]


def _column(path: Path, name: str) -> list[Any]:
    table = sys.modules["pyarrow.parquet"].ParquetFile(path).read([name])
    values: list[Any] = table.column(name).to_pylist()
    return values


def _payload(row: dict[str, Any]) -> dict[str, Any]:
    """The engine gives JSON as text, and the client parses it."""
    payload = row["metadata"]
    return (json.loads(payload) if isinstance(payload, str) else payload) or {}


def _is_cosine(vector_store: Any) -> bool:
    return "COSINE" in str(vector_store.metric_type)
