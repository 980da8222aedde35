"""`baseline` on the Mem0 server, from the command line."""

from pathlib import Path

import pytest

from kit.simulators.mem0_server import ADMIN_KEY, Mem0ServerSimulator


@pytest.fixture
def server(quietus, tmp_path, monkeypatch):
    monkeypatch.setenv("SERVER_KEY", ADMIN_KEY)
    quietus("init")
    with Mem0ServerSimulator(tmp_path / "server") as server:
        with Path("quietus.toml").open("a") as file:
            file.write(f'[stores.main]\nkind = "mem0-server"\nurl = "{server.url}"\n')
            file.write('api_key_env = "SERVER_KEY"\n')
        yield server


def test_the_users_that_the_server_lists_are_recorded(quietus, server):
    for user in "ada", "bob":
        server.memory.add("tea", user_id=user, infer=False)
    done = quietus("baseline", "--json")
    [store] = done.json["stores"]
    assert (done.status, store["scope"], store["subjects"], store["objects"]) == (0, "everyone", 2, 2)
    server.memory.add("milk", user_id="cy", infer=False)
    assert quietus("drift").status != 0
