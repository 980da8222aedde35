"""pgvector, on a PostgreSQL of its own, whose files can be searched."""

import signal
import subprocess
from types import SimpleNamespace

import psycopg

from kit.backends.base import Kit
from kit.backends.programs import UNPRIVILEGED, installed, once, running, server_folder
from kit.mem0 import pgvector
from kit.sidecar import free_port


@once
def server():
    programs, port = installed("postgres", "postgresql", "pgvector") / "bin", free_port()
    url = f"postgresql://postgres@127.0.0.1:{port}/postgres"
    with server_folder() as folder:
        make = [programs / "initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run([*make, "--no-locale"], cwd=folder, check=True, capture_output=True, **UNPRIVILEGED)
        serve = [programs / "postgres", "-D", "data", "-F", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        # By default the index gives its 40 nearest rows, dead ones too, and the user's filter comes after.
        serve += ["-c", "hnsw.iterative_scan=strict_order", "-c", "hnsw.ef_search=1000"]

        def ready():
            return subprocess.run([programs / "pg_isready", "-q", "-d", url]).returncode == 0

        with running(serve, folder, port, ready=ready, stop=signal.SIGINT, **UNPRIVILEGED):
            yield SimpleNamespace(url=url, folder=folder)


class Pgvector(Kit):
    name = "pgvector"

    def config(self):
        return pgvector(server().url, self.collection)

    def close(self, memory):
        for store in filter(None, (memory.vector_store, memory._entity_store)):
            store.connection_pool.close()
        super().close(memory)

    def drop(self):
        if self._opened:
            self.sql(f"DROP TABLE IF EXISTS {self.collection}, {self.collection}_entities")

    def sql(self, statement):
        with psycopg.connect(server().url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def rows(self, memory):
        tables = self.sql(f"SELECT tablename FROM pg_tables WHERE tablename LIKE '{self.collection}%'")
        return dict(row for (name,) in tables for row in self.sql(f"SELECT id::text, payload FROM {name}"))

    def settle(self, memory):
        self.sql("CHECKPOINT")

    def folders(self):
        return [self.folder, server().folder]

    def kept_as(self, path):
        if "pg_wal" in path.parts:
            return "database_write_ahead_log"
        if path.name == "output.log":
            return "database_query_log"
        return "database_dead_rows" if path.is_relative_to(server().folder) else None
