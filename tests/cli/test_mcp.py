"""The SDK's own client drives `quietus mcp`, in a process of its own."""

import asyncio
import json
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from quietus.governance import verify_receipt

COMMAND = [sys.executable, "-m", "quietus.cli", "mcp"]
STORE = """
import os, pathlib, time

class Notes:
    rows = {"stuck": ["kept"], "slow": ["text"]}

    def add(self, text, user_id):
        print("adding")
        os.write(1, b"adding, below Python")
        self.rows.setdefault(user_id, []).append(text)
        return {"id": text}

    def search(self, query, user_id):
        return self.get_all(user_id)

    def get_all(self, user_id):
        return list(self.rows.get(user_id, []))

    def delete_all(self, user_id):
        if user_id == "slow":
            os.write(2, b"deleting\\n")
            time.sleep(0.5)
        if user_id != "stuck":
            self.rows.pop(user_id, None)

print("importing")
"""


@pytest.fixture
def key(quietus, monkeypatch):
    monkeypatch.delenv("QUIETUS_MCP_TOKEN", raising=False)
    key = quietus("init").out.strip()
    Path("noisy.py").write_text(STORE)
    with open("quietus.toml", "a") as file:
        file.write('[stores.notes]\nkind = "python"\nfactory = "noisy:Notes"\n')
    return key


@asynccontextmanager
async def connected(*flags, **environment):
    from mcp import Client, StdioServerParameters, stdio_client

    server = StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], *flags], env=environment)
    with open("stderr", "w") as log:
        async with Client(stdio_client(server, log)) as client:

            async def call(tool, /, *, fails=False, **arguments):
                result = await client.call_tool(tool, arguments)
                assert result.is_error == bool(fails), result
                assert json.loads(result.content[0].text) == result.structured_content
                if isinstance(fails, str):
                    assert result.structured_content["error"]["code"] == fails
                return result.structured_content

            call.tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            yield call


@pytest.mark.slow
def test_a_client_remembers_audits_and_forgets_as_the_fixed_principal(quietus, key):
    async def drive():
        async with connected("--name", "agent", "--role", "admin", "--evidence-dir", "out") as call:
            assert [name for name, tool in call.tools.items() if tool.annotations.destructive_hint] == [
                "forget",
                "run_request",
                "correct",
                "forget_memories",
                "approve",
            ]
            await call("add", text="Köln", subject_id="u1")
            assert len((await call("as_of", subject_id="u1", at="2999-01-01"))["memories"]) == 1
            assert (await call("as_of", subject_id="u1", at="2001-01-01"))["memories"] == []

            await call("add", text="summary", subject_id="team", derives_from=["Köln"])
            assert (await call("forget", subject_id="u1", derived=True))["derived"]["requested"]
            preview = await call("forget", subject_id="u1")
            assert "would stay" in preview["summary"]
            assert (preview["data_found"], preview["verdict"], preview["erasure_proven"]) == (
                True,
                None,
                False,
            )
            for bad in [{"dryrun": True}, {"dry_run": "false"}, {"dry_run": None}, {"requested_by": "dpo"}]:
                await call("forget", fails="invalid_input", **{"subject_id": "u1", "dry_run": False, **bad})
            await call("add", fails="invalid_input", text="x", subject_id="u1", actor="dpo")
            await call("add", text="Bonn", subject_id="u1")
            erase = {"subject_id": "u1", "dry_run": False}
            await call(
                "forget", fails="manifest_changed", expected_manifest=preview["manifest_hash"], **erase
            )
            assert await call("search", query="city", subject_id="u1") == {"upstream": ["Köln", "Bonn"]}

            manifest = (await call("forget", subject_id="u1"))["manifest_hash"]
            erased = await call("forget", expected_manifest=manifest, **erase)
            assert (erased["data_found"], erased["verdict"], erased["erasure_proven"]) == (
                True,
                "verified",
                True,
            )
            assert verify_receipt(json.dumps(erased["receipt"]), [key]).certificate.requested_by == "agent"
            await call("add", fails="subject_forgotten", text="again", subject_id="u1")
            events = (await call("timeline", subject_id="u1"))["events"]
            assert {event["actor"] for event in events} == {"agent"}

            typo = await call("forget", subject_id="nobody", dry_run=False)
            stuck = await call("forget", fails=True, subject_id="stuck", dry_run=False, timeout=0.05)
            assert (typo["data_found"], typo["erasure_proven"]) == (False, False)
            assert (stuck["verdict"], stuck["erasure_proven"]) == ("still_present", False)

            assert (await call("verify"))["ok"]
            Path("anchor").write_text((await call("checkpoint"))["checkpoint"])
            await call("evidence", name="q1", start="2001-01-01")
            for name in ["../q2", str(Path("q2").absolute()), "..", "q2\n", "link", "q1"]:
                await call("evidence", fails="invalid_input", name=name)

    Path("out").mkdir()
    Path("elsewhere").mkdir()
    Path("out/link").symlink_to("../elsewhere")
    asyncio.run(drive())
    assert quietus("verify-evidence", "out/q1", "--key", key, "--anchor", "anchor").status == 0
    assert [*Path().rglob("q2*"), *Path("elsewhere").iterdir()] == []


@pytest.mark.slow
def test_an_id_with_no_data_is_pointed_out(key):
    async def drive():
        async with connected("--name", "agent", "--role", "admin") as call:
            await call("add", text="tea", subject_id="uma@x.org")
            for dry_run in True, False:
                answer = await call("forget", subject_id="Uma", aliases=["uma@x.org"], dry_run=dry_run)
                found = [(each["id"], each["data_found"]) for each in answer["ids"]]
                assert found == [("Uma", False), ("uma@x.org", True)]
                assert 'No data was found under "Uma"' in answer["summary"]

    asyncio.run(drive())


@pytest.mark.slow
def test_a_tokens_role_is_checked_on_each_call(quietus, key):
    token = quietus("token", "create", "bot", "--role", "write").out.strip()

    async def drive():
        async with connected(QUIETUS_MCP_TOKEN=token) as call:
            await call("add", text="text", subject_id="u1")
            for tool in ["forget", "timeline", "as_of", "evidence"]:
                await call(tool, fails="forbidden")
            quietus("token", "revoke", "bot")
            for tool in call.tools:
                await call(tool, fails="unauthenticated")

    asyncio.run(drive())
    entries = quietus("log", "--json").json
    assert [entry["actor"] for entry in entries if entry["type"] == "write"] == ["bot"]


@pytest.mark.slow
def test_a_tenants_server_acts_as_the_holder_of_its_own_token(quietus, key):
    Path("quietus.toml").write_text(
        '[tenants.a]\nledger = "ledger"\nmcp_token_env = "A_TOKEN"\n'
        'stores.notes = {kind = "python", factory = "noisy:Notes"}\n'
    )
    own, shared = (
        quietus("token", "create", name, "--role", "write", "--tenant", "a").out.strip()
        for name in ("own", "shared")
    )

    async def drive():
        async with connected("--tenant", "a", A_TOKEN=own, QUIETUS_MCP_TOKEN=shared) as call:
            await call("add", text="text", subject_id="u1")

    asyncio.run(drive())
    entries = quietus("log", "--json", "--tenant", "a").json
    assert [entry["actor"] for entry in entries if entry["type"] == "write"] == ["own"]


@pytest.mark.slow
def test_a_name_alone_only_reads(key):
    async def drive():
        async with connected("--name", "agent") as call:
            await call("add", fails="forbidden", text="text", subject_id="u1")
            await call("erase", fails="not_found")
            assert await call("search", query="q", subject_id="u1") == {"upstream": []}

    asyncio.run(drive())


@pytest.mark.slow
def test_only_the_protocol_reaches_stdout_and_hanging_up_abandons_no_erasure(quietus, key):
    def send(method, params, **more):
        print(json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **more}), file=server.stdin)
        server.stdin.flush()
        return json.loads(server.stdout.readline()) if more.get("id") in (1, 2, 3) else None

    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "--name", "agent", "--role", "admin"], text=True, **pipes) as server:
        client = {"name": "test", "version": "1"}
        send("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}, id=1)
        send("notifications/initialized", {})
        added = send("tools/call", {"name": "add", "arguments": {"text": "t", "subject_id": "u1"}}, id=2)
        assert not added["result"]["isError"]
        refused = send("tools/call", {"name": "evidence", "arguments": {"name": "q1"}}, id=3)
        assert "--evidence-dir" in refused["result"]["content"][0]["text"]
        send("tools/call", {"name": "forget", "arguments": {"subject_id": "slow", "dry_run": False}}, id=4)
        assert any("deleting" in line for line in server.stderr)
        rest, _ = server.communicate()
    assert server.returncode == 0
    assert all(json.loads(line)["jsonrpc"] for line in rest.splitlines())
    assert [receipt["verdict"] for receipt in quietus("receipts", "--json").json] == ["verified"]


def test_it_does_not_start_without_exactly_one_good_principal(quietus, app, monkeypatch):
    monkeypatch.delenv("QUIETUS_MCP_TOKEN", raising=False)
    assert quietus("mcp").refused(2, "say who acts")
    assert quietus("mcp", "--name", "a", "--evidence-dir", "absent").refused(2, "--evidence-dir")
    assert quietus("mcp", "--name", "a/b")[:2] == (2, "")
    monkeypatch.setenv("QUIETUS_MCP_TOKEN", "wrong")
    assert quietus("mcp", "--role", "admin").refused(2, "say who acts")
    assert quietus("mcp", "--name", "a").refused(2, "say who acts")
    assert quietus("mcp")[:2] == (1, "")


def test_it_does_not_start_for_the_metrics_role(quietus, app, monkeypatch):
    monkeypatch.delenv("QUIETUS_MCP_TOKEN", raising=False)
    assert "needs the role read" in quietus("mcp", "--name", "a", "--role", "metrics").err
    token = quietus("token", "create", "prometheus", "--role", "metrics").out.strip()
    monkeypatch.setenv("QUIETUS_MCP_TOKEN", token)
    assert "needs the role read" in quietus("mcp").err
