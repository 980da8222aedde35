"""`subject_fields` on other backends, replicas and hosted Mem0, across a restore, and through each door."""

import json
import secrets
import sys
import time
import types
from contextlib import ExitStack

import psycopg
import pytest
from mem0 import MemoryClient
from mem0.exceptions import MemoryError as Mem0Error

from kit import needs
from kit.api import api_client
from kit.backends.base import kits
from kit.mem0 import files_holding, open_mem0, pgvector
from kit.sealing import add_entity, texts
from kit.sidecar import sidecar
from kit.simulators.mem0_platform import KEY, Platform
from quietus.cli.app import run
from quietus.governance import Governor
from quietus.governance.backoff import backoff_attempts
from quietus.governance.errors import UnsupportedStoreError
from quietus.wrap import Review, SubjectForgottenError, governor, verify_receipt, wrap

pytestmark = pytest.mark.slow
FIELDS = ["actor_id", "customer_id"]
HERS, HIS = "I am pregnant with Zebulon", "I restore old tractors"
CHAT = [{"role": "user", "name": "alice", "content": HERS}, {"role": "user", "name": "bob", "content": HIS}]
SLOW_TO_START = ("OpenSearch", "Chroma server, with its folder named", "Chroma server")


def reasons(receipt):
    return set().union(*(store.reason_codes for store in receipt.stores))


def decide(found):
    return {e.key: Review("erase") if "Zebulon" in e.text else Review("keep", "Bob's") for e in found}


@pytest.mark.timeout(400)  # The first run installs the server.
@pytest.mark.parametrize(
    "kind", [e for e in kits() if e.name not in SLOW_TO_START], ids=lambda kind: kind.name
)
def test_every_backend_erases_her_rows_as_it_does_a_users(kind, tmp_path):
    with kind(tmp_path / "backend") as kit:
        raw = kit.open()
        try:
            memory = wrap(raw, ledger=tmp_path / "ledger", subject_fields=FIELDS)
        except UnsupportedStoreError:
            assert not governor(wrap(raw, ledger=tmp_path / "ledger")).store_set.adapter.lists_completely
            return
        hers = memory.add(CHAT, user_id="room", infer=False)["results"][0]["id"]
        memory.add("Zebulon kicks", user_id="shop", metadata={"customer_id": "alice"})
        memory.add("Plain words", user_id="carol")
        add_entity(raw, "Zebulon", hers, "room")
        kit.settle(raw)

        receipt, of_a_user = (memory.forget(each, timeout=90) for each in ("alice", "carol"))

        kit.settle(raw)
        assert [row["data"] for row in kit.rows(raw).values() if row.get("data")] == [HIS]
        assert (receipt.verdict, reasons(receipt)) == (of_a_user.verdict, reasons(of_a_user))


@pytest.mark.parametrize(
    "kind", [e for e in kits() if e.name in ("MongoDB", "Redis")], ids=lambda kind: kind.name
)
def test_a_speaker_is_seen_on_a_backend_that_is_not_asked_by_name(kind, tmp_path):
    with kind(tmp_path / "backend") as kit:
        memory = wrap(kit.open(), ledger=tmp_path / "ledger")
        memory.add(CHAT, user_id="room", infer=False)
        seen = ["rows_under_actor_id" in memory.forget(each).not_covered for each in ("alice", "carol")]
        assert seen == [True, False]


def test_another_replica_purges_her_turns_and_the_history_of_what_a_review_erased(tmp_path, new_tenant):
    url, table, ledger = needs.postgres_url(), f"mem0_{secrets.token_hex(6)}", new_tenant()
    with ExitStack() as stack, psycopg.connect(url, autocommit=True) as connection:
        connection.execute("SELECT pg_advisory_lock(1)")
        connection.execute("CREATE EXTENSION IF NOT EXISTS vector")
        connection.execute("SELECT pg_advisory_unlock(1)")
        here, there = (
            wrap(open_mem0(tmp_path / name, vectors=pgvector(url, table)), ledger=ledger, **options)
            for name, options in (("here", {}), ("there", {"subject_fields": FIELDS}))
        )
        for each in (here, there):
            stack.callback(each.vector_store.connection_pool.close)
            stack.enter_context(governor(each))
        there.add(CHAT, user_id="room")
        there.add([{**CHAT[0], "content": "Zebulon kicks"}], user_id="room", infer=False)

        assert "awaits_review" in reasons(here.forget("alice"))
        for _ in backoff_attempts(time.monotonic() + 30):
            if len(governor(here).receipts("alice")) > 1:  # The other has answered, and waits too.
                break
        receipt = governor(here).review_inferred("alice", decide(governor(here).inferred("alice")))

        for _ in backoff_attempts(time.monotonic() + 30):
            if receipt.complete or (receipt := governor(here).recheck("alice")).complete:
                break
        assert receipt.complete, receipt.downstream_error
        assert files_holding(tmp_path, "Zebulon") == []
        assert texts(there, "room") == [HIS]
        connection.execute(f"DROP TABLE IF EXISTS {table}, {table}_entities")


@pytest.mark.parametrize("door", ["wrap", "relay"])
def test_hosted_mem0_erases_by_metadata_reviews_speakers_and_names_what_it_keeps(door, tmp_path, monkeypatch):
    monkeypatch.setenv("MEM0_API_KEY", KEY)
    with Platform() as platform, ExitStack() as stack:
        MemoryClient(KEY, platform.url).add(
            "Zebulon is due", agent_id="bot", metadata={"customer_id": "alice"}
        )
        if door == "wrap":
            client = wrap(MemoryClient(KEY, platform.url), ledger=tmp_path / "ledger", subject_fields=FIELDS)
            g = stack.enter_context(governor(client))
        else:
            store = {"kind": "mem0-platform", "url": platform.url, "api_key_env": "MEM0_API_KEY"}
            running = stack.enter_context(sidecar(tmp_path, {"main": store | {"subject_fields": FIELDS}}))
            client, g = MemoryClient(KEY, running.url), running.governor
        event = client.add(CHAT, user_id="room")["event_id"]
        client.add("Zebulon kicks", user_id="shop", metadata={"customer_id": "alice"}, infer=False)
        client.add("I like tea", user_id="shop", metadata={"customer_id": "bob"}, infer=False)
        assert HIS not in g.export("alice").to_json()

        receipt = g.forget("alice")

        assert (receipt.verdict, reasons(receipt)) == ("still_present", {"awaits_review", "out_of_reach"})
        with pytest.raises((SubjectForgottenError, Mem0Error)):
            client.add(CHAT, user_id="room")
        assert g.review_inferred("alice", decide(g.inferred("alice"))).awaits_vendor
        assert sorted(row["memory"] for row in platform.ours.memories.values()) == ["I like tea", HIS]
        assert event in repr(g.vendor_request(["alice"]).to_dict())

        platform.ours.history.clear()
        platform.ours.events.clear()
        assert g.recheck("alice").complete


def test_the_command_line_reviews_with_the_fields_of_the_file_and_then_of_the_ledger(
    tmp_path, monkeypatch, capsys
):
    raw, config = open_mem0(tmp_path / "mem0"), tmp_path / "quietus.toml"
    monkeypatch.setitem(sys.modules, "group_chat", types.SimpleNamespace(memory=lambda: raw))
    store = 'ledger = "ledger"\n[stores.mem0]\nkind = "python"\nfactory = "group_chat:memory"\n'

    def quietus(*arguments):
        status = run([*arguments, "--config", str(config), "--json"])
        return status, json.loads(capsys.readouterr().out or "null")

    raw.add(CHAT, user_id="room")
    Governor(tmp_path / "ledger").close()
    config.write_text(store)
    assert quietus("inferred", "alice")[0] != 0
    assert "rows_under_actor_id" in quietus("forget", "alice")[1]["not_covered"]
    config.write_text(f'{store}subject_fields = ["actor_id", "topic"]\n')
    assert quietus("forget", "alice")[1]["verdict"] == "unknown"
    assert quietus("drop-subject-field", "topic")[0] != 0

    config.write_text(store)
    assert quietus("drop-subject-field", "topic") == (0, {"subject_fields": ["actor_id"]})
    keys = {each["text"]: each["key"] for each in quietus("inferred", "alice")[1]}
    status, receipt = quietus("inferred", "alice", "--erase", keys[HERS], "--keep", f"{keys[HIS]}=Bob's")

    assert (status, receipt["kind"], receipt["complete"]) == (0, "erasure", True)
    with Governor(tmp_path / "ledger") as g:
        assert verify_receipt(json.dumps(receipt), g.ledger.verifier_key).complete
    assert texts(raw, "room") == [HIS]


def test_an_admin_reviews_over_http_and_that_answers_the_request(tmp_path):
    with api_client(tmp_path, {"mem0": (raw := open_mem0(tmp_path / "mem0"))}) as api:
        g = api.governor
        wrap(raw, ledger=g.ledger, subject_fields=FIELDS).add(CHAT, user_id="room")
        g.requests.submit("R-1", "alice")
        list(g.requests.run())
        assert g.requests.get("R-1").status != "done"

        listed = api.post("/inferred", json={"subject_id": "alice"})
        assert listed.headers["cache-control"] == "no-store"
        keys = {each["text"]: each["key"] for each in listed.json()["inferred"]}

        def review(text, **decision):
            return api.post(
                "/inferred/review", json={"subject_id": "alice", "decisions": {keys[text]: decision}}
            )

        assert (
            api.post("/inferred", json={"subject_id": "alice"}, headers={"authorization": ""}).status_code
            == 401
        )
        assert review(HIS, action="keep").status_code in (400, 422)
        assert review(HIS, action="keep", reason="Bob's").status_code == 409
        last = review(HERS, action="erase").json()
        assert last["complete"], last["downstream"]
        assert g.requests.get("R-1").status == "done"


def test_a_restore_keeps_the_fields_the_review_and_its_decisions(tmp_path, monkeypatch):
    monkeypatch.setenv("QUIETUS_JOURNAL", str(tmp_path / "journal"))

    def quietus(*arguments, ledger="ledger"):
        assert run([*map(str, arguments), "--ledger", str(tmp_path / ledger)]) == 0

    Governor(tmp_path / "ledger").close()
    quietus("backup", "--out", tmp_path / "backup")
    memory = wrap(raw := open_mem0(tmp_path / "mem0"), ledger=tmp_path / "ledger", subject_fields=FIELDS)
    with governor(memory) as g:
        memory.add(CHAT, user_id="room")
        memory.forget("alice")
        g.review_inferred("alice", decide(each for each in g.inferred("alice") if each.text == HIS))
    quietus("restore", tmp_path / "backup", "--keys", tmp_path / "ledger", ledger="restored")

    with Governor(tmp_path / "restored", {"mem0": raw}) as g:
        assert reasons(g.recheck("alice")) == {"awaits_review"}
        assert [each.text for each in g.inferred("alice")] == [HERS]
        assert g.review_inferred("alice", decide(g.inferred("alice"))).complete


def test_her_turns_in_a_shared_history_file_wait_for_a_claim(tmp_path):
    ours, theirs = (
        open_mem0(tmp_path / name, history=tmp_path / "history.db") for name in ("ours", "theirs")
    )
    for raw in (ours, theirs):
        raw.add([{**CHAT[0], "role": "assistant"}], user_id="room" if raw is ours else "hall")
    wrap(theirs, ledger=tmp_path / "other ledger")
    g = governor(wrap(ours, ledger=tmp_path / "ledger", subject_fields=FIELDS))

    assert reasons(g.forget("alice")) == {"unclaimed"}
    for row in g.unclaimed("alice"):
        g.claim("alice", [row.id], ours=row.scope == "user_id=room")

    assert g.forget("alice").complete
    assert ours.db.connection.execute("SELECT session_scope FROM messages").fetchall() == [("user_id=hall",)]
