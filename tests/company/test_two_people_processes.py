"""The two-person rule across processes: the command line, MCP, a crash, and a process without the setting."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from kit.api import entries
from quietus.cli.app import run
from quietus.governance.actor import acting_as
from quietus.governance.auth import Access, Role
from quietus.governance.config.deployment import Deployment
from quietus.governance.two_people import AwaitsApprovalError

pytestmark = pytest.mark.slow

STORE = """
import os, pathlib

class Files:
    def add(self, text, user_id):
        pathlib.Path(f"{user_id}.row").write_text(text)

    def search(self, query, user_id):
        return self.get_all(user_id)

    def get_all(self, user_id):
        return [each.read_text() for each in pathlib.Path().glob(f"{user_id}.row")]

    def delete_all(self, user_id):
        if os.environ.get("DIE"):
            os._exit(9)
        pathlib.Path(f"{user_id}.row").unlink(missing_ok=True)
"""
ROW, CONFIG = Path("u1.row"), Path("quietus.toml")


@pytest.fixture
def quietus(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("QUIETUS_LEDGER")
    monkeypatch.setattr(sys, "path", list(sys.path))

    def command(*arguments):
        status, (out, err) = run(list(arguments)), capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return command


@pytest.fixture
def governor(quietus, monkeypatch):
    """One that lacks the setting, on a ledger that another process has turned the rule on for."""
    monkeypatch.delenv("QUIETUS_MCP_TOKEN", raising=False)
    quietus("init")
    Path("row_files.py").write_text(STORE)
    ROW.write_text("tea")
    without = CONFIG.read_text() + '[stores.files]\nkind = "python"\nfactory = "row_files:Files"\n'
    CONFIG.write_text(f"approvals = 2\n{without}")
    assert "Nothing waits" in quietus("approvals", "list").out
    assert quietus("approvals", "off").status == 2
    CONFIG.write_text(without)
    with Deployment(None, None).governor() as opened:
        yield opened


def over_mcp(tool, arguments, *flags, **environment):
    from mcp import Client, StdioServerParameters, stdio_client

    async def call():
        command = ["-m", "quietus.cli", "mcp", *flags]
        server = StdioServerParameters(
            command=sys.executable, args=command, env={**os.environ, **environment}
        )
        with open("stderr", "w") as log:
            async with Client(stdio_client(server, log)) as client:
                return (await client.call_tool(tool, arguments)).structured_content

    return asyncio.run(call())


def test_a_name_given_to_mcp_can_ask_and_only_a_token_can_approve(governor):
    token = Access(governor.ledger).create("ben", Role.ADMIN)
    asked = over_mcp("forget", {"subject_id": "u1", "dry_run": False}, "--name", "agent", "--role", "admin")
    [waiting] = governor.approvals.list()
    assert asked["error"]["code"] == "awaits_approval"

    refused = over_mcp("approve", {"id": waiting.id}, "--name", "ben", "--role", "admin")
    assert (refused["error"]["code"], ROW.exists()) == ("forbidden", True)
    assert over_mcp("approve", {"id": waiting.id}, QUIETUS_MCP_TOKEN=token)["verdict"] == "verified"
    [approval] = entries(governor.ledger, "approval")
    assert (approval["asked_by"], approval["claimed"], approval["actor"]) == ("agent", True, "ben")


def test_an_approval_that_a_crash_cut_short_is_finished_once(governor, quietus):
    with acting_as(actor="ann"), pytest.raises(AwaitsApprovalError) as waits:
        governor.forget("u1")
    command = [sys.executable, "-m", "quietus.cli", "requests", "approve", waits.value.approval_id]
    assert subprocess.run(command, env={**os.environ, "DIE": "1"}, check=False).returncode == 9
    assert json.loads(quietus("approvals", "list", "--json").out)[0]["approved"]

    governor.approvals.sweep()
    governor.approvals.sweep()
    assert not ROW.exists()
    made = entries(governor.ledger, "approval", "receipt", "approval_end")
    assert [each.type for each in made] == ["approval", "receipt", "approval_end"]
    assert quietus("requests", "approve", waits.value.approval_id).status == 2


def test_only_a_command_lifts_the_rule_and_no_auth_is_refused_until_then(governor, quietus):
    with acting_as(actor="ann"), pytest.raises(AwaitsApprovalError):
        governor.forget("u1")
    assert "two people" in quietus("serve", "--no-auth", "--port", "0").err

    assert "lifted" in quietus("approvals", "off").out
    assert [each["outcome"] for each in entries(governor.ledger, "approval_end")] == ["void"]
    with acting_as(actor="ann"):
        assert governor.forget("u1").complete
    assert not {"alone", "approval"} & entries(governor.ledger, "receipt")[-1].fields.keys()
