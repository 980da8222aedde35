"""A library that has changed a private part is refused at the start. Each test makes such a change."""

import subprocess
import sys
import zlib

import httpx
import pytest
from qdrant_client import qdrant_client
from zep_cloud import AsyncZep

from kit.endpoint import endpoint
from kit.mem0 import open_mem0
from quietus.governance.errors import UnsupportedStoreError
from quietus.wrap import wrap


def rename(holder, name):
    vars(holder)[f"{name}_renamed"] = vars(holder).pop(name)


def assert_refused(client, tmp_path, library, words):
    with pytest.raises(UnsupportedStoreError, match=rf"^{library} \d.*{words}.* install '{library}<\d"):
        wrap(client, ledger=tmp_path / "ledger")
    assert not (tmp_path / "ledger").exists()


@pytest.mark.parametrize(
    ("library", "holder", "name"),
    [
        ("httpx", lambda http: http, "_transport"),
        ("httpx", lambda http: http, "_mounts"),
        ("httpx", lambda http: http._transport, "_pool"),
        ("httpcore", lambda http: http._transport._pool, "_connections"),
        ("httpcore", lambda http: http._transport._pool, "_requests"),
    ],
)
def test_an_httpx_that_has_moved_its_connections_is_refused(tmp_path, library, holder, name):
    http = httpx.AsyncClient(verify=False)
    with endpoint() as store:
        client = AsyncZep(api_key="key", base_url=f"{store.url}/api/v4", httpx_client=http)
        rename(holder(http), name)
        assert_refused(client, tmp_path, library, name)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            "import aiohttp; aiohttp.ClientSession._retry_connection = property(bool, lambda *_: None)",
            "sent one write 2 times",
        ),
        ("import httpx; del httpx._utils.get_environment_proxies", "follow the proxy variables"),
        (
            "import uvicorn.protocols.http.httptools_impl as h; del h.HttpToolsProtocol.on_message_begin",
            "limit a request's headers",
        ),
    ],
    ids=["aiohttp", "httpx", "uvicorn"],
)
def test_the_sidecar_does_not_start_on_a_library_that_has_changed(tmp_path, change, words):
    program = [sys.executable, "-c", f"{change}; from quietus.cli import main; main()"]
    with endpoint() as store:
        options = ["--port", "0", "--ledger", "ledger", "--store", "http", "--upstream", store.url]
        ran = subprocess.run(
            [*program, "serve", *options], capture_output=True, text=True, cwd=tmp_path, timeout=120
        )
    assert (ran.returncode, words in ran.stderr, "Upgrade Quietus" in ran.stderr) == (2, True, True), (
        ran.stderr
    )
    assert not (tmp_path / "ledger").exists()


def test_an_embedded_qdrant_that_has_moved_does_not_pass_for_a_server(tmp_path):
    memory = open_mem0(tmp_path / "mem0")
    client = memory.vector_store.client
    client._client.__class__ = type("Embedded", (qdrant_client.QdrantLocal,), {})
    assert_refused(memory, tmp_path, "qdrant-client", "cannot find")
    rename(client, "_client")
    assert_refused(memory, tmp_path, "qdrant-client", "_client")


def other_table(local, name):
    local.collections[name].storage.storage.execute("ALTER TABLE points RENAME TO points_2")


def compressed(local, name):
    with local.collections[name].storage.storage as connection:
        connection.create_function("compress", 1, zlib.compress)
        connection.execute("UPDATE points SET point = compress(point)")


def other_lock(local, name):
    local._flock_file.close()
    local._flock_file = None


def rekeyed(local, name):
    with local.collections[name].storage.storage as connection:
        connection.execute("UPDATE points SET id = hex(id)")


@pytest.mark.parametrize("change", [rekeyed, other_table, compressed, other_lock])
def test_an_embedded_qdrant_whose_files_would_look_empty_is_refused(tmp_path, monkeypatch, change):
    class QdrantLocal(qdrant_client.QdrantLocal):
        def upsert(self, collection_name, *args, **kwargs):
            super().upsert(collection_name, *args, **kwargs)
            change(self, collection_name)

    monkeypatch.setattr(qdrant_client, "QdrantLocal", QdrantLocal)
    assert_refused(open_mem0(tmp_path / "mem0"), tmp_path, "qdrant-client", "(cannot read|_flock_file)")
