"""The further kinds of request from the command line, over HTTP and through MCP, on real Mem0."""

import asyncio
import json
import sys
from pathlib import Path
from types import ModuleType

import pytest

from kit.api import api_client
from kit.mem0 import open_mem0, shut
from kit.sealing import remember, texts
from quietus.cli.app import run
from quietus.wrap import governor, wrap

pytestmark = pytest.mark.slow
GOSSIP = "Ada Quill has diabetes"
CONFIG = '[stores.mem0]\nkind = "python"\nfactory = "deskapp:build"\n'


@pytest.fixture
def raw(tmp_path):
    memory = open_mem0(tmp_path / "mem0")
    memory.ids = [remember(memory, "ada", each) for each in ("Likes tea", "Had flu")]
    remember(memory, "bob", GOSSIP)
    remember(memory, "cy", "In a session", run_id="r1")
    yield memory
    shut(memory)


@pytest.fixture
def quietus(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("QUIETUS_LEDGER")
    monkeypatch.setattr(sys, "path", list(sys.path))

    def command(*arguments, exits=0):
        capsys.readouterr()
        status, printed = run(list(arguments)), capsys.readouterr()
        assert status == exits, printed
        return json.loads(printed.out) if "--json" in arguments else printed.out

    command("init")
    with Path("quietus.toml").open("a") as file:
        file.write(CONFIG)
    return command


def test_the_command_line_answers_every_kind(quietus, raw, monkeypatch):
    monkeypatch.setitem(sys.modules, "deskapp", app := ModuleType("deskapp"))
    app.build, (tea, flu) = lambda: raw, raw.ids
    for kind in "restriction", "correction", "memories", "mentions":
        quietus("requests", "add", kind, "ada", "--kind", kind, "--name", "Ada Quill")
    quietus("requests", "add", "session", "r1", "--scope", "run_id")
    shown = quietus("requests", "run", "--dry-run")
    assert "session touches the data of: cy" in shown
    assert "run_id=r1" in quietus("requests", "list")
    ran = {e["reference"]: e["status"] for e in quietus("requests", "run", "--out", "out", "--json", exits=1)}
    assert [name for name, status in ran.items() if status == "done"] == ["restriction", "session"]

    assert tea in quietus("requests", "memories", "correction", "tea")
    answer = ("requests", "answer")
    quietus(*answer, "correction", "correction", tea, "Likes coffee", "--expected", "Likes milk", exits=1)
    assert "correction is done" in quietus(*answer, "correction", "correction", tea, "Likes coffee")
    quietus(*answer, "memories", "memories", "nobodys", exits=2)
    assert quietus(*answer, "memories", "memories", flu, "--json")["request"]["status"] == "done"
    [found] = quietus("requests", "mentions", "--json")
    quietus(*answer, "mentions", "mentions", exits=4)
    quietus(*answer, "mentions", "mentions", "--redact", found["mentions"][0]["key"])

    quietus("requests", "run", "--out", "out")
    assert [texts(raw, e) for e in ("ada", "bob", "cy")] == [
        ["Likes coffee"],
        ["[redacted] has diabetes"],
        [],
    ]
    certificates = sorted(Path("out").glob("*.html"))
    assert [e.name.partition("_")[0] for e in certificates] == [
        "correction",
        "memories",
        "mentions",
        "session",
    ]
    key = quietus("key").strip()
    for each in certificates:
        exits = 0 if each.name.startswith("session") else 5
        assert "The page is genuine" in quietus("verify-receipt", str(each), "--key", key, exits=exits)


def test_http_answers_every_kind(raw, tmp_path):
    memory = wrap(raw, ledger=tmp_path / "ledger", log_reads=True, subject_fields=["actor_id"])
    memory.search("tea", filters={"user_id": "ada"})
    memory.add([{"role": "user", "name": "dee", "content": "I am pregnant"}], user_id="room")
    governor(memory).close()
    with api_client(tmp_path, {"mem0": raw}) as client:

        def post(route, status=200, **body):
            reply = client.post(f"/requests{route}", json=body)
            assert reply.status_code == status, reply.text
            return reply.json()

        for kind in "correction", "memories", "mentions", "reads":
            post("", reference=kind, subject_id="ada", kind=kind, name="Ada Quill")
        post("", reference="session", subject_id="r1", scope="run_id")
        post("", reference="speaker", subject_id="dee")
        assert {e["request"]["reference"]: e["obstacle"] for e in post("/run")} == {
            "correction": "needs_correction",
            "memories": "needs_memories",
            "mentions": "needs_review",
            "reads": "export_waits",
            "session": None,
            "speaker": "needs_inferred_review",
        }
        [tea] = post("/memories", reference="correction", query="tea", limit=1)["memories"]
        post("/answer/memories", 409, reference="correction", memory_ids=[tea["memory_id"]])
        post("/answer/correction", reference="correction", memory_id=tea["memory_id"], text="Likes coffee")
        post("/answer/memories", reference="memories", memory_ids=[raw.ids[1]])
        [hit] = post("/mentions", references=["mentions"])["mentions"]["mentions"]
        post("/answer/mentions", reference="mentions", decisions={hit["key"]: {"action": "erase"}})
        [hit] = post("/inferred", reference="speaker")["mentions"]
        post("/answer/inferred", reference="speaker", decisions={hit["key"]: {"action": "erase"}})
        assert raw.ids[0] in post("/export", reference="reads")["reads"][0]["memory_ids"]
        assert {each["status"] for each in client.get("/requests").json()} == {"done"}
    assert [texts(raw, each) for each in ("ada", "bob", "cy", "room")] == [["Likes coffee"], [], [], []]


def test_an_assistant_changes_nothing_without_saying_so(quietus, raw, tmp_path):
    from mcp import Client, StdioServerParameters, stdio_client

    tea, flu = raw.ids
    shut(raw)
    Path("deskapp.py").write_text(
        f"import sys, pathlib\nsys.path.append({str(Path(__file__).parents[1])!r})\n"
        "from kit.mem0 import open_mem0\nbuild = lambda: open_mem0(pathlib.Path('mem0').absolute())\n"
    )
    arguments = ["-m", "quietus.cli", "mcp", "--name", "agent", "--role", "admin"]
    server = StdioServerParameters(command=sys.executable, args=arguments, env={"MEM0_TELEMETRY": "false"})

    async def drive(client):
        async def call(tool, /, fails=False, **arguments):
            result = await client.call_tool(tool, arguments)
            assert result.is_error == fails, result
            return result.structured_content

        async def remembered():
            return sorted(e["text"] for e in (await call("find_memories", subject_id="ada"))["memories"])

        await call("submit_request", fails=True, reference="R-1", subject_id="ada")
        await call(
            "submit_request", reference="R-1", subject_id="ada", kind="memories", received="2026-01-02"
        )
        some = {"subject_id": "ada", "memory_ids": [flu], "reference": "R-1"}
        change = {"subject_id": "ada", "memory_id": tea, "text": "Likes coffee", "expected": "Likes tea"}
        assert (await call("forget_memories", **some))["memories"][0]["text"] == "Had flu"
        await call("correct", **change)
        for tool, given in ("forget_memories", some), ("correct", change):
            await call(tool, fails=True, **given | {"subject_id": "bob", "dry_run": False})
        assert await remembered() == ["Had flu", "Likes tea"]
        assert (await call("forget_memories", **some, dry_run=False))["request"]["status"] == "done"
        assert (await call("correct", **change, dry_run=False))["verdict"] == "verified"
        assert await remembered() == ["Likes coffee"]

        await call("submit_request", reference="R-2", subject_id="ada", kind="restriction")
        await call("run_request", fails=True, reference="R-2", dry_run=False)
        await call("run_request", fails=True, reference="R-2", dry_run=False, confirmation="guessed")
        seen = (await call("run_request", reference="R-2"))["confirmation"]
        assert (await call("requests"))["total"] == 1
        await call("run_request", reference="R-2", dry_run=False, confirmation=seen)
        await call("restrict", subject_id="bob", reason="disputed")
        assert len((await call("restrictions"))["restrictions"]) == 2
        assert (await call("mentions", subject_id="ada", terms=["ada quill"]))["mentions"][0][
            "text"
        ] == GOSSIP
        assert (await call("reads", subject_id="ada"))["since"] is None
        assert (await call("forget", subject_id="r1", scope="run_id"))["people"] == ["cy"]

    async def connect():
        with open("stderr", "w") as log:
            async with Client(stdio_client(server, log)) as client:
                await drive(client)

    asyncio.run(connect())
