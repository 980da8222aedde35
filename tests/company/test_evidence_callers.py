"""What the evidence says of callers: the simulations that they declare, their tokens, and their approvals."""

import asyncio
import json
import re
import sys
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pytest

from kit.sidecar import sidecar
from kit.stores import Store
from kit.wire import Upstream, reply
from quietus.governance.actor import acting_as
from quietus.governance.auth import Access, Role
from quietus.governance.evidence import simulation_key, verify_evidence, write_evidence
from quietus.governance.two_people import AwaitsApprovalError
from quietus.wrap import governor, wrap

pytestmark = pytest.mark.slow


def report(ledger, folder, **period):
    assert write_evidence(ledger, folder, **period) == verify_evidence(folder, ledger.verifier_key)
    tables = json.loads((folder / "evidence.json").read_text())

    def rows(path, *names):
        section, table = path.split(".")
        return [tuple(row[name] for name in names) for row in tables[section][table]["rows"]]

    return rows


def test_the_sidecar_takes_a_simulation_by_header_and_by_field(tmp_path):
    write = {"text": "hello", "subject_id": "u1"}
    with Upstream() as upstream:
        upstream.script = lambda seen: reply(body=[{"id": f"m{len(upstream.seen)}", "text": "stored"}])
        with (
            sidecar(tmp_path, {"main": {"kind": "http", "url": upstream.url}}) as proxy,
            httpx.Client(base_url=proxy.url) as client,
        ):
            assert client.post("/add", json=write, headers={"Quietus-Simulation": "relayed"}).is_success
            assert not [name for name, _ in upstream.seen[-1].headers if name.startswith(b"quietus")]
            assert (
                client.post("/add", json=write, headers=[("Quietus-Simulation", "a")] * 2).status_code == 400
            )
            for name, status in ("own", 200), ("", 422):
                answer = client.post("/v1/wrap/add", json={**write, "simulation": name}, headers=proxy.admin)
                assert answer.status_code == status
            ledger = proxy.governor.ledger
            runs = report(ledger, tmp_path / "bundle")("simulations.runs", "simulation", "writes")
            assert runs == [(simulation_key(ledger, name), 1) for name in ("relayed", "own")]


def test_a_token_is_listed_with_its_limits_until_it_expires(tmp_path):
    ledger, soon = governor(wrap(Store())).ledger, datetime.now(UTC).date() + timedelta(days=2)
    Access(ledger).create("boss", Role.ADMIN)
    Access(ledger).create("eu", Role.DESK, stores=["crm"], subject_prefix="eu-", expires=soon, made_by="boss")
    names = "name", "stores", "subject_prefix", "made_by", "expires"
    boss, limited = report(ledger, tmp_path / "now")("access.grants", *names)
    assert (boss, limited[:2], limited[3]) == (("boss", None, None, None, None), ("eu", ["crm"]), "boss")
    assert re.fullmatch("P-[0-9a-f]{32}", limited[2])  # A commitment, since a prefix may be a whole id.
    assert limited[4].startswith(soon.isoformat())
    later = report(ledger, tmp_path / "later", start=soon + timedelta(days=2))
    assert later("access.grants", "name") == [("boss",)]


def test_an_mcp_client_declares_a_simulation(tmp_path):
    from mcp import Client, StdioServerParameters, stdio_client

    async def add():
        flags = ["mcp", "--name", "agent", "--role", "write", "--config", str(proxy.config)]
        server = StdioServerParameters(command=str(Path(sys.executable).with_name("quietus")), args=flags)
        with (tmp_path / "stderr").open("w") as log:
            async with Client(stdio_client(server, log)) as client:
                result = await client.call_tool("add", {"text": "hi", "subject_id": "u1", "simulation": "s"})
                assert not result.is_error, result

    with Upstream() as upstream:
        upstream.script = lambda seen: reply(body=[{"id": "m1", "text": "stored"}])
        with sidecar(tmp_path, {"main": {"kind": "http", "url": upstream.url}}) as proxy:
            asyncio.run(add())
            ledger = proxy.governor.ledger
            writes = report(ledger, tmp_path / "bundle")("simulations.writes", "simulation", "actor")
            assert [key for key, actor in writes if "agent" in actor] == [simulation_key(ledger, "s")]


def test_approvals_are_counted_by_pair_and_what_was_done_alone_is_marked(tmp_path):
    rules = governor(memory := wrap(Store()))
    for name in "ann", "bob", "cy":
        Access(rules.ledger).create(name, Role.ADMIN)
    rules.approvals.turn_on()
    turns = [("ann", "bob"), ("ann", "bob"), ("ann", "cy"), ("bob", "ann"), ("cy", "ann"), ("cy", None)]
    asked = []
    for number, (asker, approver) in enumerate(turns):
        memory.add("tea", user_id=f"u{number}")
        with acting_as(actor=asker), pytest.raises(AwaitsApprovalError) as waiting:
            rules.forget(f"u{number}")
        asked.append(waiting.value.approval_id)
        with acting_as(actor=approver) if approver else nullcontext():
            rules.approvals.approve(asked[-1])
    rules.forget("by-the-keys")
    rules.doctor()
    rows = report(rules.ledger, tmp_path / "bundle")
    assert rows("approvals.pairs", "asked_by", "approved_by", "approvals", "out_of", "mostly_each_other") == [
        ("ann", "bob", 2, 3, True),
        ("bob", "ann", 1, 1, True),
        ("ann", "cy", 1, 3, False),
        ("cy", None, 1, 2, False),
        ("cy", "ann", 1, 2, False),
    ]
    assert rows("approvals.askings", "asked_by", "approved_by", "outcome") == [(*e, "done") for e in turns]
    register = rows("erasures.receipts", "approval", "alone")
    assert register == [*((each, None) for each in asked), (None, "keys")]
    assert rows("approvals.alone", "type", "by") == [
        (each, "keys") for each in ("approval", "fence", "receipt")
    ]
    earlier = report(rules.ledger, tmp_path / "earlier", end="2020-01-01")
    assert (earlier("approvals.pairs"), earlier("approvals.rules", "approvals")) == ([], [(2,)])
