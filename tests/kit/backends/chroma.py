"""Chroma, embedded and under `chroma run`."""

import os
import shutil
import sys
from pathlib import Path

from kit import needs
from kit.backends.base import Kit, close_history
from kit.backends.programs import once, running, server_folder
from kit.sidecar import free_port
from quietus.adapters.mem0.backends.chroma import remote_sqlite

FOLDER_VARIABLE = "QUIETUS_CHROMA_FOLDER"


@once
def server():
    """Yield the server's port and its folder."""
    program, port = Path(sys.executable).with_name("chroma"), free_port()
    if not program.exists():
        needs.missing("chromadb is not installed")
    with server_folder() as folder:
        command = [program, "run", "--path", folder / "data", "--host", "127.0.0.1", "--port", str(port)]
        with running(command, folder, port, env={**os.environ, "ANONYMIZED_TELEMETRY": "False"}):
            yield port, folder / "data"


class EmbeddedChroma(Kit):
    name = "Chroma, embedded"

    @property
    def data(self):
        return self.folder / "chroma"

    def config(self):
        return {"provider": "chroma", "config": {"collection_name": self.collection, "path": str(self.data)}}

    def close(self, memory):
        close_history(memory)

    def rows(self, memory):
        collections = memory.vector_store.client.list_collections()
        answers = [each.get() for each in collections if each.name.startswith(self.collection)]
        return {key: row for each in answers for key, row in zip(each["ids"], each["metadatas"], strict=True)}

    def other_live_texts(self, memory):
        return [text for (text,) in self.select("SELECT metadata FROM embeddings_queue") if text]

    def select(self, query):
        """From another process: this one's two SQLite libraries do not see each other's locks."""
        with remote_sqlite.connect(self.data / "chroma.sqlite3") as database:
            return database.execute(query)


class ChromaServer(EmbeddedChroma):
    name = "Chroma server, with its folder named"

    @property
    def data(self):
        return server()[1]

    def __enter__(self):
        os.environ[FOLDER_VARIABLE] = str(self.data)
        return self

    def config(self):
        settings = {"collection_name": self.collection, "host": "127.0.0.1", "port": server()[0]}
        return {"provider": "chroma", "config": settings}

    def drop(self):
        import chromadb

        os.environ.pop(FOLDER_VARIABLE, None)
        client = chromadb.HttpClient(
            "127.0.0.1", server()[0], settings=chromadb.Settings(anonymized_telemetry=False)
        )
        for each in client.list_collections():
            client.delete_collection(each.name)
        for index in filter(Path.is_dir, self.data.iterdir()):  # Chroma leaves them for the next test.
            shutil.rmtree(index)

    def folders(self):
        return [self.folder, self.data.parent]
